// Puts a widget in place of a note in an ordinary HTML output. See mount.py.
export default {
  initialize({ model }) {
    if (!document.querySelector(".jp-LabShell, .jp-NotebookShell, .jp-Notebook")) {
      model.send("unsupported");
      return;
    }
    const manager = model.widget_manager;
    const places = document.getElementsByClassName(model.get("place"));
    const views = new Map();
    const sight = new IntersectionObserver((changes) =>
      model.send(changes.at(-1).isIntersecting ? "seen" : "unseen"),
    );

    async function fill(place) {
      views.set(place, null);
      const view = await manager.create_view(await manager.get_model(model.get("shown")));
      const holder = view.luminoWidget;
      if (!place.isConnected) {
        views.delete(place); // Scrolled away meanwhile.
        return;
      }
      views.set(place, view);
      place.firstElementChild.hidden = true;
      holder.constructor.attach(holder, place);
      sight.observe(place);
    }

    const fillAll = () => [...places].filter((place) => !views.has(place)).forEach(fill);
    const observer = new MutationObserver(fillAll);
    observer.observe(document.body, { childList: true, subtree: true });
    fillAll();
    model.send("loaded");

    function showNoteAgain() {
      observer.disconnect();
      sight.disconnect();
      for (const [place, view] of views) {
        view?.el.remove();
        place.firstElementChild.hidden = false;
      }
    }

    // After a restart of the kernel, every control would stay, each with a broken link.
    manager.kernel?.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "terminating", "dead"].includes(status)) showNoteAgain();
    });
    return showNoteAgain;
  },
};
