// What is shown, filters included, is all in the address after "#", so it can be bookmarked and sent to others.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)(.*)$/);
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

export const href = (path, query = {}) => `#/${path}${queryString(query)}`;

// hrefWith is the present page, with changes to its query.
export function hrefWith(changes) {
  const { path, query } = currentRoute();
  return href(path, { ...query, ...changes });
}

// refine changes the query, and adds nothing to the browser's history.
export const refine = (changes) => location.replace(hrefWith(changes));
