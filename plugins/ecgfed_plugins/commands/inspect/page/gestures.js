// Wheel, drag and pinch on the paper, as `scroll(share of its width)` and `zoom(factor, share from its left)`.

function watchGestures(canvas, scroll, zoom) {
  const share = (clientX) => (clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth;
  const fingers = new Map();
  const spread = () => {
    const [one, other] = fingers.values();
    return other ? Math.max(1, Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY)) : 1;
  };
  const centre = () => share([...fingers.values()].reduce((sum, { clientX }) => sum + clientX, 0) / fingers.size);

  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [across, down] = [event.deltaX * pixels, event.deltaY * pixels];
    if (event.shiftKey || Math.abs(across) > Math.abs(down)) scroll((across || down) / canvas.clientWidth);
    else zoom(Math.exp(down / 400), share(event.clientX));
  }, { passive: false });

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, event);
  };
  canvas.onpointermove = (event) => {
    if (!fingers.has(event.pointerId)) return;
    const before = { centre: centre(), spread: spread() };
    // The wheel zooms, so a mouse needs another way down twelve leads.
    if (event.pointerType === "mouse" && canvas.clientHeight > innerHeight / 2) {
      scrollBy(0, fingers.get(event.pointerId).clientY - event.clientY);
    }
    fingers.set(event.pointerId, event);
    scroll(before.centre - centre());
    zoom(before.spread / spread(), centre());
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => fingers.delete(event.pointerId);
}
