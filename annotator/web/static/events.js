// The server's stream of news.

import { get, isOwnProject } from "./api.js";
import { notify, showActivity, showConnection } from "./status.js";

const SILENCE_MILLISECONDS = 5000; // the server says something every second or two
const RETRY_MILLISECONDS = 1000;

/** @param {(videos: number[]|null) => void} onChange given those that changed; null for any */
export function listenForEvents(onChange) {
  /** @type {EventSource|undefined} */ let stream;
  /** @type {{change?: number, problem?: string|null}} */ let last = {};
  let timer = 0;

  function hangUp() {
    stream?.close();
    clearTimeout(timer);
  }

  function lost() {
    hangUp();
    showConnection(false);
    showActivity("server", "");
    get("accounts").catch(() => {}); // leads to the sign-in page if the session has ended
    timer = setTimeout(connect, RETRY_MILLISECONDS);
  }

  function connect() {
    hangUp();
    // A browser allows six connections to a server, so tabs in the background give theirs up.
    if (document.hidden) return;
    last = { problem: last.problem };
    timer = setTimeout(lost, SILENCE_MILLISECONDS);
    stream = new EventSource("api/events");
    stream.onerror = lost;
    stream.onmessage = (event) => {
      clearTimeout(timer);
      timer = setTimeout(lost, SILENCE_MILLISECONDS);
      const news = JSON.parse(event.data);
      if (!isOwnProject(news.project)) return location.assign(location.pathname);
      showConnection(true);
      showActivity("server", news.activity, news.fraction);
      if (news.problem && news.problem !== last.problem) notify(new Error(news.problem));
      if (news.change !== last.change) onChange(news.videos);
      last = news;
    };
  }

  document.addEventListener("visibilitychange", connect);
  addEventListener("offline", connect);
  connect();
}
