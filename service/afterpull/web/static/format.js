// Numbers, times and names as people read them.
const Format = (() => {
  const UNITS = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
    [0.001, "ms"],
  ];
  const WHOLE_UNITS = [
    [86400, "day"],
    [3600, "hour"],
    [60, "minute"],
  ];
  const SERVICE_TIME = /(?<=about )\d{4}-\d\d-\d\dT[\d:.]+Z/g;

  const count = (value) => value.toLocaleString("en");
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
  const digits = (value) => (Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
  const figure = (value) => (value === null ? "–" : value.toLocaleString("en", digits(value)));
  const signed = (value) => (value > 0 ? "+" : "") + figure(value);
  const span = ({ lower, upper }, format = figure) => `${format(lower)} to ${format(upper)}`;
  const signedInterval = (interval) => `${signed(interval.estimate)} (${span(interval, signed)})`;
  const percent = (share) => `${count(Math.round(100 * share))}%`;
  // A setting is given as it was set, and not rounded.
  const exact = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
  const exactPercent = (share) => `${exact(100 * share)}%`;
  const counted = (value, noun) => `${exact(value)} ${noun}${value === 1 ? "" : "s"}`;
  const signedPercent = (share) => `${signed(Number((100 * share).toFixed(1)))}%`;
  // A model is never certain, whatever rounding says.
  const chance = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : percent(share));
  const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const withLocalTimes = (sentence) => sentence.replace(SERVICE_TIME, moment);
  const capital = (text) => text.replace(/^\p{Ll}(?=\p{Ll})/u, (letter) => letter.toUpperCase());
  const byName = new Intl.Collator([], { numeric: true }).compare;

  function duration(seconds) {
    const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? UNITS.at(-1);
    return `${figure(Number((seconds / size).toPrecision(2)))} ${unit}`;
  }

  function exactDuration(seconds) {
    const [size, unit] = WHOLE_UNITS.find(([size]) => seconds % size === 0) ?? [1, "second"];
    return counted(seconds / size, unit);
  }

  return {
    byName,
    capital,
    chance,
    compact,
    count,
    counted,
    duration,
    exact,
    exactDuration,
    exactPercent,
    figure,
    moment,
    percent,
    signed,
    signedInterval,
    signedPercent,
    span,
    withLocalTimes,
  };
})();
