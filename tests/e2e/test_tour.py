"""What the tour's text promises, in its stored outputs. It is run with the other notebooks."""

from support.lab import TOUR
from support.notebooks import outputs, read


def test_the_tour_shows_what_it_speaks_of():
    shown = outputs(read(TOUR))
    assert {"image/svg+xml", "text/html"} <= {kind for output in shown for kind in output.get("data", {})}
    said = "\n".join(output.get("text") or output.data["text/plain"] for output in shown)
    for expected in ("squeezed by its consumer", "cuda.threadIdx.x", "median_ms", "Scheduled for cuda"):
        assert expected in said
