// All players share one position: a click on a lane seeks them, and plays that lane's player.
// A click on a cue plays its speaker's track from its start to its end.
const duration = Number(document.getElementById("overview").dataset.duration);
const [viewport, container, ruler, playhead, zoom] = ["viewport", "lanes", "ruler", "playhead", "zoom"].map(
  (id) => document.getElementById(id),
);
const lanes = [...document.querySelectorAll(".lane")];
const players = [...document.querySelectorAll(".track")].map((track) => track.querySelector("audio"));
const cues = [...document.querySelectorAll(".cue")];
const CUE_MARGIN_S = 0.2;
const TICK_INTERVALS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200];
let position = 0;
let cueSpan = null; // of the cue that was clicked, while it plays

function formatTime(seconds) {
  const text = new Date(1000 * seconds).toISOString().slice(seconds < 3600 ? 14 : 11, 19);
  return text.replace(/^0/, "");
}

function showPosition(seconds) {
  position = seconds;
  playhead.style.left = `${(100 * position) / duration}%`;
  const offset = playhead.offsetLeft - viewport.scrollLeft;
  if (offset < 0 || offset > viewport.clientWidth) viewport.scrollLeft += offset - viewport.clientWidth / 4;
  for (const cue of cues) {
    cue.classList.toggle("current", Number(cue.dataset.start) <= position && position < Number(cue.dataset.end));
  }
}

function seekPlayers(seconds, except) {
  for (const player of players) if (player && player !== except) player.currentTime = seconds;
  showPosition(seconds);
}

function drawRuler() {
  container.style.width = `${100 * Math.max(duration / 15, 2) ** zoom.value}%`;
  const interval = TICK_INTERVALS_S.find((s) => (s * container.clientWidth) / duration > 70) ?? duration;
  ruler.replaceChildren();
  for (let seconds = 0; seconds < duration; seconds += interval) {
    const tick = ruler.appendChild(document.createElement("span"));
    tick.textContent = formatTime(seconds);
    tick.style.left = `${(100 * seconds) / duration}%`;
  }
  showPosition(position);
}

lanes.forEach((lane, index) => {
  const player = players[index];
  lane.addEventListener("click", (event) => {
    const box = container.getBoundingClientRect();
    cueSpan = null;
    seekPlayers((duration * (event.clientX - box.left)) / box.width);
    if (player && !player.error) player.play();
  });
  if (!player) return;
  player.addEventListener("play", () => {
    for (const other of players) if (other !== player) other?.pause();
    lanes.forEach((other) => other.classList.toggle("playing", other === lane));
  });
  player.addEventListener("seeking", () => {
    if (cueSpan && (player.currentTime < cueSpan.start - CUE_MARGIN_S || player.currentTime > cueSpan.end)) cueSpan = null;
  });
  player.addEventListener("timeupdate", () => {
    if (player.paused) return;
    showPosition(player.currentTime);
    if (cueSpan && player.currentTime >= cueSpan.end) {
      cueSpan = null;
      player.pause();
    }
  });
  player.addEventListener("pause", () => {
    if (!player.ended && players.every((other) => !other || other.paused)) seekPlayers(player.currentTime, player);
  });
});
for (const cue of cues) {
  cue.addEventListener("click", () => {
    const { track, start, end } = cue.dataset;
    cueSpan = { start: Math.max(Number(start) - CUE_MARGIN_S, 0), end: Number(end) + CUE_MARGIN_S };
    seekPlayers(cueSpan.start);
    players[Number(track) + 1].play(); // the first player is the recording's
  });
}
zoom.addEventListener("input", drawRuler);
addEventListener("resize", drawRuler);
drawRuler();
