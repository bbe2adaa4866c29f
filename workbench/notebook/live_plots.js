// JupyterLab shows a saved plot as a picture, in its old size and colours, until the mouse enters
// it. This draws each one again as soon as it appears.
window.wbLivePlots ??= (() => {
  const pictures = document.getElementsByClassName("plot-img");
  const sight = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) {
      if (isIntersecting) target.dispatchEvent(new MouseEvent("mouseenter"));
    }
  });
  const watchAll = () => [...pictures].forEach((picture) => sight.observe(picture));
  new MutationObserver(watchAll).observe(document.body, { childList: true, subtree: true });
  watchAll();
  return true;
})();
