"""Every lesson in JupyterLab: its time and memory, and how soon its sliders answer with the kernel frozen."""

from __future__ import annotations

import re
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, Page

from benchmarks.browser import chromium, opened_in_jupyterlab, run_all
from cmrlab.teaching.lessons import shipped_lessons
from cmrlab.workflows.tables import Table

# From each move of a slider until the frame after the one that shows it.
SLOWEST_MOVE_MS = """async (slider) => {
  let slowest = 0;
  for (let value = Number(slider.max); value >= 0; value--) {
    const start = performance.now();
    slider.value = value;
    slider.dispatchEvent(new Event("input"));
    await document.querySelector("img")?.decode();
    await new Promise((done) => {
      requestAnimationFrame(() => requestAnimationFrame(done));
      setTimeout(done, 2000); // Chromium draws nothing in a frame that is out of sight
    });
    slowest = Math.max(slowest, performance.now() - start);
  }
  return slowest;
}"""


def slowest_slider_ms(page: Page) -> float:
    times = [0.0]
    for frame in page.locator(".jp-OutputArea iframe").all():
        page.wait_for_timeout(1000)  # for the layout to settle
        frame.scroll_into_view_if_needed()
        for slider in frame.content_frame.get_by_role("slider").all():
            slider.hover()
            times.append(slider.evaluate(SLOWEST_MOVE_MS))
    return max(times)


def measure(browser: Browser, lesson: Path) -> dict[str, float]:
    with TemporaryDirectory() as home, opened_in_jupyterlab(browser, lesson, Path(home)) as (page, kernel):
        start = time.perf_counter()
        run_all(page)
        seconds = time.perf_counter() - start
        kernel.suspend()
        (peak_kb,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{kernel.pid}/status").read_text())  # Linux only
        return {"Seconds": seconds, "Peak GB": int(peak_kb) / 1e6, "Slowest slider (ms)": slowest_slider_ms(page)}


def main() -> None:
    """Any arguments choose lessons by their numbers."""
    table = Table("Run All in JupyterLab")
    with chromium() as browser:
        for lesson in shipped_lessons():
            if lesson.name.startswith(tuple(sys.argv[1:]) or ""):
                table.add(lesson.stem, measure(browser, lesson))
    print(table)


if __name__ == "__main__":
    main()
