// Numbers and lists as text.

export const fixed = (value, digits = 2) => value.toFixed(digits).replace("-", "−");

export const whole = (count) => count.toLocaleString("en");

export const plural = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;

/** A share in whole percent. Only the whole is 100%. */
export const percent = (share) => `${share < 1 ? Math.min(99, Math.round(100 * share)) : 100}%`;

/** A figure that is in percent already. */
export const rate = (value) => `${fixed(value, 1)}%`;

/** An interval in whole percent, rounded outwards. */
export const span = ([low, high]) => `${Math.floor(low)} to ${Math.ceil(high)}%`;

/** Points come as whole hundredths, so that their sums are exact. */
export const points = (hundredths) => fixed(hundredths / 100);

export const signedPoints = (hundredths) => (hundredths > 0 ? "+" : "") + points(hundredths);

export function listing(names, most = 3) {
  const shown = names.length > most ? [...names.slice(0, most - 1), `${names.length - most + 1} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}
