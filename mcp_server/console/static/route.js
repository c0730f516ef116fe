// The part of the address after `#` says which view is open.

export const href = (...parts) =>
  `#/${parts
    .filter((part) => part != null)
    .map(encodeURIComponent)
    .join("/")}`;

export function route() {
  try {
    return location.hash.slice(2).split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

export function go(...parts) {
  location.hash = href(...parts);
}

export const isWithin = (...parts) => parts.every((part, index) => route()[index] === part);
