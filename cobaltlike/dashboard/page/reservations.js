// When reservations hold. One that recurs never stops, so its windows are worked out as needed.

import { now, tables } from "./model.js";

const DAY = 86400;

// As [start, end], for those that overlap this time.
export function windowsOf(reservation, from, to) {
  const { start, duration_s, cycle_s } = reservation, found = [];
  const skipped = cycle_s ? Math.max(Math.floor((from - start - duration_s) / cycle_s) - 1, 0) : 0;
  for (let index = skipped; cycle_s || !index; index++) {
    const begins = index ? startOf(reservation, index) : start;
    if (begins > to) break;
    if (begins + duration_s > from) found.push([begins, begins + duration_s]);
  }
  return found;
}

export const reservationOf = (node) => [...tables.reservations.values()].find((one) =>
  (one.members ??= new Set(one.nodes)).has(node.name) && windowsOf(one, now(), now()).length);

// A cycle of whole days keeps its local time. A time that the clocks skip or repeat goes by the old offset.
function startOf(reservation, index) {
  const { start, cycle_s } = reservation;
  if (cycle_s % DAY) return start + index * cycle_s;
  const offset = (reservation.offset ??= offsetIn(reservation.zone));
  const wall = start + offset(start) + index * cycle_s;
  const before = offset(wall - DAY), after = offset(wall + DAY);
  return wall - (offset(wall - before) !== before && offset(wall - after) === after ? after : before);
}

// A function from a time to the seconds that a zone is then ahead of UTC.
function offsetIn(zone) {
  let format;
  try {
    format = new Intl.DateTimeFormat("en", { timeZone: zone ?? undefined, timeZoneName: "longOffset" });
  } catch {
    return offsetIn(null); // The head knows a zone that the browser does not.
  }
  return (time) => {
    const [, sign, hours = 0, minutes = 0] = format.format(time * 1000).match(/GMT(?:(.)(\d\d):(\d\d))?/);
    return (sign === "+" ? 1 : -1) * (hours * 3600 + minutes * 60);
  };
}
