import pytest

from support.fake_nvfuser import Fake


@pytest.fixture
def nowhere(tmp_path, monkeypatch):
    """A machine on which no nvFuser has been installed or named."""
    monkeypatch.setattr("workbench.compilers.nvfuser.install.home", lambda: tmp_path / "releases")
    monkeypatch.delenv("WORKBENCH_NVFUSER_PYTHON", raising=False)
    monkeypatch.setattr("workbench.compilers.nvfuser.session.can_use_gpu", lambda: False)


@pytest.fixture
def fake(request, tmp_path, monkeypatch, nowhere):
    """The default interpreter. Its module is `nvfuser_direct`, or else the parameter."""
    made = Fake(tmp_path / "a fake", getattr(request, "param", "nvfuser_direct"))
    monkeypatch.setenv("WORKBENCH_NVFUSER_PYTHON", str(made.python))
    monkeypatch.setenv("CXX", f"'{made.compiler}'")
    return made
