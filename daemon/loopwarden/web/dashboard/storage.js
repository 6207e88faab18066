// What the browser remembers. Where it refuses to store anything, this lasts until the page closes.

const fallback = new Map();

export function stored(name) {
  try {
    return localStorage.getItem(`loopwarden.${name}`) ?? fallback.get(name);
  } catch {
    return fallback.get(name);
  }
}

export function store(name, value) {
  try {
    if (value === null) localStorage.removeItem(`loopwarden.${name}`);
    else localStorage.setItem(`loopwarden.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}
