// Runs in the page around the viewers: gives each frame its height, and the page's theme.
(() => {
  const TALLEST = 20000; // pixels, whatever a frame asks for
  const frames = () => [...document.querySelectorAll(".wb-viewer > iframe")];

  // A page with pale text has a dark theme.
  function tellTheme(frame) {
    const channels = getComputedStyle(frame).color.match(/[\d.]+/g) ?? [];
    const [red, green, blue] = channels.map(Number);
    frame.contentWindow?.postMessage({ dark: red + green + blue > 3 * 128 }, "*");
  }

  const tellAll = () => frames().forEach(tellTheme);
  tellAll();

  // Each viewer brings this script, and one set of listeners serves them all.
  if (window.workbenchViewerHost) return;
  window.workbenchViewerHost = true;
  addEventListener("message", ({ source, data }) => {
    const frame = frames().find((candidate) => candidate.contentWindow === source);
    if (!frame || !(data?.height > 0)) return;
    frame.style.height = `${Math.min(data.height, TALLEST)}px`;
    tellTheme(frame);
  });
  new MutationObserver(tellAll).observe(document.body, { attributes: true });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", tellAll);
})();
