"""Writing a user's file, so that a failure leaves what was there whole."""

import os
import shutil
import uuid
from pathlib import Path

from workbench.diagnostics import Kind, refusal, shown

_ROOT = Path(__file__).resolve().parents[1]


def as_path(path: object, example: str) -> Path:
    """Check an argument that names a file. `example` is a name for the error to suggest."""
    if not isinstance(path, str | os.PathLike) or not Path(path).name or "\0" in str(path):
        raise refusal(Kind.BAD_ARGUMENT, f"{shown(path)} is not the path of a file. Try {example!r}.")
    return Path(os.path.expanduser(path))


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text. An existing file keeps its mode, and every link to it sees the new text."""
    try:
        if path.exists() and not _can_replace(path):
            path.write_text(text, encoding="utf-8")
        else:
            _replace(Path(os.path.realpath(path)), text)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Choose another path."
        raise refusal(Kind.CANNOT_SAVE, message) from error


def _can_replace(path: Path) -> bool:
    """Replacing would destroy a device or a pipe, cut off a hard link, or get past a read-only mode."""
    return path.is_file() and path.stat().st_nlink == 1 and os.access(path, os.W_OK)


def _replace(target: Path, text: str) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    file = draft.open("x", encoding="utf-8")
    try:
        with file:
            if os.path.lexists(target):
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def course_folder() -> Path:
    """The folder that holds notebooks/ and docs/: the checkout, or the copy inside an installed wheel."""
    packaged = _ROOT / "workbench_widgets" / "course"
    return packaged if packaged.is_dir() else _ROOT
