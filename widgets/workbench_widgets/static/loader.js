// What anywidget loads. It imports the widget's own modules, which come from Python as text.

const RELATIVE_IMPORT = /(?<=\bfrom ")\.\.?\/[^"]+\.js(?=";$)/gm;

/**
 * Gives `entry`, and each module that it needs, a URL of its own. A blob has no folder, so each import
 * of a file becomes one of that file's URL. The browser does the rest, as for any modules.
 * @param {Record<string, string>} sources by path
 * @param {string} entry
 * @param {(source: string) => string} toUrl
 */
export function link(sources, entry, toUrl) {
  const urls = new Map();
  const urlOf = (path, importers) => {
    const chain = [...importers, path];
    if (importers.includes(path)) throw new Error(`The imports form a cycle: ${chain.join(" → ")}`);
    if (!(path in sources)) throw new Error(`There is no such module: ${chain.join(" → ")}`);
    if (!urls.has(path)) {
      const resolved = (relative) => urlOf(new URL(relative, `file:///${path}`).pathname.slice(1), chain);
      urls.set(path, toUrl(`${sources[path].replace(RELATIVE_IMPORT, resolved)}\n//# sourceURL=workbench/${path}`));
    }
    return urls.get(path);
  };
  urlOf(entry, []);
  return urls;
}

async function render({ model, el }) {
  const toUrl = (source) => URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  const urls = link(model.get("modules"), "main.js", toUrl);
  const id = model.get("view").replace("IPY_MODEL_", "");
  const [main, view] = await Promise.all([import(urls.get("main.js")), model.widget_manager.get_model(id)]);
  for (const url of urls.values()) URL.revokeObjectURL(url);
  return main.render(view, el);
}

export default { render };
