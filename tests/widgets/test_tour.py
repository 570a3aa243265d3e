import nbformat
from nbclient import NotebookClient

from support.lab import TOUR, private_environment


def test_the_tour_runs_from_top_to_bottom(tmp_path, monkeypatch):
    for name, value in private_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    tour = nbformat.read(TOUR, as_version=4)
    tour.cells.append(nbformat.v4.new_code_cell("assert inlined.check().ok and f.stopped is None"))
    NotebookClient(tour, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in tour.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    kinds = {kind for output in outputs for kind in output.get("data", {})}
    assert {"application/vnd.jupyter.widget-view+json", "image/svg+xml", "text/html"} <= kinds
    said = "\n".join(output.get("text") or output.data["text/plain"] for output in outputs)
    for expected in ("squeezed by its consumer", "cuda.threadIdx.x", "median_ms"):
        assert expected in said
