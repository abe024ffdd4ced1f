// Tokenize, pad and truncate a text, as tasks/text.py and tasks/encoding.py do.

import { checkText, sliceTimesteps } from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";
import { readFile } from "./network.mjs";

export async function loadTokenizer() {
  const [{ Tokenizer }, rules] = await Promise.all([
    import(`./${MODEL.name}.tokenizer.mjs`),
    readFile(`${MODEL.name}.tokenizer.json`),
  ]);
  return new Tokenizer(JSON.parse(new TextDecoder().decode(rules)));
}

export class TextTask {
  #network;
  #decode;
  #tokenizer;

  constructor(network, decode, tokenizer) {
    [this.#network, this.#decode, this.#tokenizer] = [network, decode, tokenizer];
  }

  predict(text) {
    return this.#predictTokens(this.#tokenizer.tokens(checkText(text)));
  }

  // The next part of a stream's text, as a tensor of tokens. `textEnd` is from `getTextEnd`.
  readTimesteps(text, textEnd) {
    const tokenizer = this.#tokenizer;
    const { ngrams, split, collapse_spaces: collapsesSpaces } = tokenizer.rules;
    if (String(ngrams) !== "1")
      throw new TypeError("this model reads n-grams, so it needs its whole text; call model.predict");
    // A space counts once a character follows it.
    const prefix = split === "characters" && collapsesSpaces ? textEnd : "";
    const tokens = tokenizer.tokens(prefix + checkText(text)).slice(tokenizer.tokens(prefix).length);
    return { shape: [tokens.length], data: tokens };
  }

  // The last character, and a space if whitespace follows it.
  getTextEnd(text) {
    const trimmed = text.trimEnd();
    return ([...trimmed.slice(-2)].at(-1) ?? "") + (trimmed === text ? "" : " ");
  }

  predictWindow({ data: tokens }) {
    if (typeof tokens[0] !== "string") throw new TypeError("the window holds ids from run; reset() the stream first");
    return this.#predictTokens(tokens);
  }

  advance({ data: tokens }, computeOutput, memory) {
    return this.#advanceText(tokens, memory, (newTokens) => {
      const decoded = this.#decode(computeOutput(this.#encodeTokens(newTokens, newTokens.length, 0)), memory?.decoder);
      if (MODEL.task === "tags") decoded.result.tokens = newTokens;
      return { result: decoded.result, decoder: decoded.memory, truncated: 0 };
    });
  }

  advanceWindow({ data: tokens }, memory) {
    return this.#advanceText(tokens, memory, (newTokens) => {
      const joined = [...(memory?.tokens ?? []), ...newTokens];
      const windowTokens = joined.slice(-MODEL.text.maxSteps);
      const result = this.#predictTokens(windowTokens);
      if (MODEL.task !== "tags")
        return { result, tokens: windowTokens, truncated: joined.length - windowTokens.length };
      for (const key of ["tokens", "labels", "scores"]) result[key] = result[key].slice(-newTokens.length);
      return { result, tokens: windowTokens, truncated: newTokens.length - result.tokens.length };
    });
  }

  // Tags and their counts are those of the new tokens. Any other result is that of the whole text so far.
  #advanceText(tokens, memory, predictNewTokens) {
    const [newTokens, isTagger] = [this.#tokenizer.filterEncodable(tokens), MODEL.task === "tags"];
    let next;
    if (newTokens.length) next = predictNewTokens(newTokens);
    else if (isTagger) next = { ...memory, result: { tokens: [], labels: [], scores: [] }, truncated: 0 };
    else if (memory) next = { ...memory, truncated: 0 };
    else throw new RangeError("the text so far has nothing that is in the vocabulary; pass some words");
    const counts = {
      unknown: this.#countUnknown(tokens),
      skipped: tokens.length - newTokens.length,
      truncated: next.truncated,
    };
    if (memory && !isTagger) for (const key of Object.keys(counts)) counts[key] += memory[key];
    return { result: { ...next.result, ...counts }, memory: { ...next, ...counts } };
  }

  #countUnknown(tokens) {
    return tokens.filter((token) => !this.#tokenizer.vocabulary.has(token)).length;
  }

  #predictTokens(tokens) {
    const [{ length, truncating, padding }, { minSteps, maxSteps }] = [this.#tokenizer.rules, MODEL.text];
    let kept = this.#tokenizer.filterEncodable(tokens);
    if (!kept.length)
      throw new RangeError("the text is empty, or has nothing that is in the vocabulary; pass some words");
    const [skipped, truncated] = [tokens.length - kept.length, Math.max(0, kept.length - maxSteps)];
    if (truncated && !length)
      throw new RangeError(`the text has ${kept.length} tokens and the limit is ${maxSteps}; split it`);
    kept = truncating === "pre" ? kept.slice(truncated) : kept.slice(0, maxSteps);
    const timestepCount = Math.max(kept.length, minSteps);
    const start = padding === "pre" ? timestepCount - kept.length : 0;
    let [output] = this.#network.run([this.#encodeTokens(kept, timestepCount, start)]);
    const hasTokenOutputs = MODEL.text.hasTokenOutputs && output.shape[0] === timestepCount;
    if (hasTokenOutputs) output = sliceTimesteps(output, start, start + kept.length);
    const { result } = this.#decode(output);
    if (hasTokenOutputs && MODEL.task === "tags") result.tokens = kept;
    return Object.assign(result, { unknown: this.#countUnknown(tokens), skipped, truncated });
  }

  #encodeTokens(tokens, timestepCount, start) {
    const { oneHotSize, isPaddingZeros } = MODEL.text;
    const ids = this.#tokenizer.encodeTokens(tokens, timestepCount, start);
    const shape = [timestepCount, ...MODEL.inputs[0].shape.slice(1)];
    if (!oneHotSize) return { shape, data: ids };
    const data = new Float32Array(timestepCount * oneHotSize);
    ids.forEach((id, timestep) => {
      const isPadding = timestep < start || timestep >= start + tokens.length;
      if (!(isPadding && isPaddingZeros)) data[timestep * oneHotSize + id] = 1;
    });
    return { shape, data };
  }
}
