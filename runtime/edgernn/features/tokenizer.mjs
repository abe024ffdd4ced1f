// Text to ids by the rules in tokenizer.json, for browsers and Node. It gives the same ids as tokenizer.py.
//
//   const tokenizer = new Tokenizer(JSON.parse(contentOfTokenizerJson));
//   const { ids, shape } = tokenizer.row("area man wins nothing");

const SPACES = /[\p{White_Space}\x1c-\x1f]+/u;
const ASCII_SPACES = /[ \t-\r]+/;
const LONGEST_SPELLING = 40; // characters of a token that are cut into n-grams

// Every run of `size` neighbours in a list.
const runsOf = (list, size) => list.slice(size - 1).map((_, start) => list.slice(start, start + size));

export class Tokenizer {
  constructor(rules) {
    this.rules = rules;
    // Maps, because an object would also answer to words such as "constructor".
    this.vocabulary = new Map(Object.entries(rules.vocabulary));
    this.pieceVocabulary = new Map(Object.entries(rules.pieces?.vocabulary ?? {}));
    const escape = (code) => `\\u{${code.toString(16)}}`;
    const singles = [...rules.isolate].map((char) => escape(char.codePointAt(0)));
    const ranges = (rules.isolate_ranges ?? []).map((range) => range.map(escape).join("-"));
    this.isolated = new RegExp(`[${[...singles, ...ranges].join("")}]`, "gu");
  }

  tokens(text) {
    const { rules } = this;
    if (rules.normalize) text = text.normalize("NFKC");
    if (rules.lower === "ascii") text = text.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
    if (rules.lower === "unicode") text = text.toLowerCase();
    if (rules.lower === "fold") text = text.toLowerCase().toUpperCase().toLowerCase().normalize("NFKC");
    text = [...text].map((char) => rules.replace[char] ?? char).join("");
    if (rules.collapse_spaces) text = text.split(SPACES).filter(Boolean).join(" ");
    text = text.replace(this.isolated, " $& ");
    const separator = { whitespace: SPACES, "ascii-whitespace": ASCII_SPACES, separator: rules.separator }[rules.split];
    const units = rules.split === "characters" ? [...text] : text.split(separator).filter(Boolean);
    return rules.ngrams.flatMap((size) => runsOf(units, size).map((run) => run.join(" ")));
  }

  // One id for each token of the whole text, neither padded nor truncated.
  encode(text) {
    return this.#ids(this.tokens(text));
  }

  // The model's input for one text: `ids` is a flat Int32Array, and `shape` is [steps] or [steps, pieces].
  // It is padded to `minSteps`, for a model that needs so many. `unknown` counts tokens outside the vocabulary.
  row(text, minSteps = 0) {
    const { length, truncating, padding, pieces } = this.rules;
    const tokens = this.tokens(text);
    const unknown = tokens.filter((token) => !this.vocabulary.has(token)).length;
    let kept = this.filterEncodable(tokens);
    if (length) kept = truncating === "pre" ? kept.slice(-length) : kept.slice(0, length);
    const steps = length ?? Math.max(kept.length, minSteps);
    const ids = this.encodeTokens(kept, steps, padding === "pre" ? steps - kept.length : 0);
    return { ids, shape: pieces ? [steps, pieces.width] : [steps], tokens: tokens.length, unknown };
  }

  // The tokens that get an id: all of them, or those in the vocabulary if there is no id for unknown ones.
  filterEncodable(tokens) {
    return this.rules.oov_id === null ? tokens.filter((token) => this.vocabulary.has(token)) : tokens;
  }

  // A flat Int32Array of `steps` timesteps, with the encodable `tokens` from index `start` and padding elsewhere.
  encodeTokens(tokens, steps, start) {
    const { pieces, pad_id: padId = 0 } = this.rules;
    const width = pieces?.width ?? 1;
    const ids = new Int32Array(steps * width).fill(padId);
    this.#ids(tokens).forEach((id, index) => {
      ids.set(pieces ? [id, ...this.#pieceIds(tokens, index)].slice(0, width) : [id], (start + index) * width);
    });
    return ids;
  }

  #ids(tokens) {
    return tokens.map((token) => this.vocabulary.get(token) ?? this.rules.oov_id).filter((id) => id !== null);
  }

  #pieceIds(tokens, place) {
    const { ngrams, runs } = this.rules.pieces;
    const marked = ["<", ...[...tokens[place]].slice(0, LONGEST_SPELLING), ">"];
    const parts = ngrams.filter((size) => size < marked.length).flatMap((size) => runsOf(marked, size));
    const neighbours = runs
      .filter((size) => size <= place + 1)
      .map((size) => tokens.slice(place + 1 - size, place + 1))
      .filter((run) => run.every((token) => /^\P{ASCII}$/u.test(token)));
    const pieces = [...parts.map((part) => part.join("")), ...neighbours.map((run) => run.join(" "))];
    return pieces.map((piece) => this.pieceVocabulary.get(piece)).filter(Boolean);
  }
}
