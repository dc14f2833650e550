// Controls for a k3d snapshot, which hands its scene to this script as K3DInstance.
const data = __DATA__;
const add = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));
const bar = add(document.body, "div", {
  style: "position:absolute;z-index:20000;inset:auto 0 0;padding:8px;display:flex;flex-wrap:wrap;gap:4px 14px;" +
    "align-items:center;justify-content:center;background:#111;color:#eee;font:14px sans-serif",
});
const button = add(bar, "button", { textContent: "Play", style: "width:5em" });
const slider = add(add(bar, "label", { textContent: "Frame " }), "input", { type: "range", max: data.frames - 1 });
const number = add(bar, "output", { style: "min-width:2em" });
const show = (frame) => K3DInstance.setTime(Number((slider.value = number.value = frame)));
slider.oninput = () => show(slider.value);
show(data.start);

// Each step waits for the last to be drawn, so a slow machine plays slowly and does not fall behind.
let timer = null;
const step = () => {
  show((Number(slider.value) + 1) % data.frames);
  const own = (timer = setTimeout(() => requestAnimationFrame(() => timer === own && step()), data.frameMs - 8));
};
button.onclick = () => {
  if (timer) timer = null;
  else step();
  button.textContent = timer ? "Pause" : "Play";
};
for (const part of Object.values(K3DInstance.getWorld().ObjectsListJson)) {
  const label = add(bar, "label", {});
  const box = add(label, "input", { type: "checkbox", checked: part.visible });
  box.oninput = () => K3DInstance.reload(Object.assign(part, { visible: box.checked }), { visible: box.checked });
  label.append(part.name);
}
add(bar, "span", { innerHTML: data.legend });
