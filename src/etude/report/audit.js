for (const card of document.querySelectorAll("article")) {
  const video = card.querySelector("video");
  const rate = Number(card.dataset.rate);
  const last = Number(card.dataset.steps) - 1;

  const mark = (step) => {
    card.querySelector("output").value = `step ${step}`;
    for (const line of card.querySelectorAll(".now")) {
      line.setAttribute("transform", `translate(${step})`);
    }
  };
  const seek = (step) => {
    mark(step);
    if (!video) return;
    if (!video.readyState) video.preload = "auto";
    video.currentTime = (step + 0.5) / rate;
  };
  const follow = () => {
    mark(Math.min(Math.floor(video.currentTime * rate), last));
    if (!video.paused) requestAnimationFrame(follow);
  };

  video?.addEventListener("play", follow);
  video?.addEventListener("seeked", () => video.paused && follow());
  for (const chart of card.querySelectorAll("svg")) {
    chart.addEventListener("click", (event) => {
      const box = chart.getBoundingClientRect();
      seek(Math.min(Math.floor(((event.clientX - box.left) / box.width) * (last + 1)), last));
    });
  }
  for (const button of card.querySelectorAll("button")) {
    button.addEventListener("click", () => seek(Number(button.value)));
  }
}
