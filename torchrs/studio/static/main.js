// The page. Each module connects its own part of it.

import "./accuracy.js";
import "./export.js";
import "./review.js";
import "./settings.js";
import "./shortcuts.js";
import "./status.js";
import { byId } from "./dom.js";
import { followServer, scene } from "./state.js";

const size = `${scene.cols.toLocaleString("en")} × ${scene.rows.toLocaleString("en")} pixels`;
document.title = `${scene.title} · torchrs studio`;
byId("scene-title").textContent = `${scene.title} · ${size}`;
for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
followServer();
