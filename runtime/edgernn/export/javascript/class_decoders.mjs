// Decode class scores, as tasks/labels.py, tags.py, ctc.py and language.py do.
// A decoder takes the first output and a stream's memory, which is null at first, and returns { result, memory }.

import { multiplyAll } from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";
import { checkFiniteOutput } from "./network.mjs";

const findMaxIndex = (values) => values.reduce((best, value, index) => (value > values[best] ? index : best), 0);

// The outputs are probabilities or logits: one for each class, or one for the second of two classes.
function computeProbabilities(outputs) {
  let scores = Array.from(outputs);
  if (scores.length === 1) {
    checkFiniteOutput(scores);
    scores = [MODEL.outputKind === "logits" ? 0 : 1 - scores[0], scores[0]];
  }
  if (MODEL.outputKind === "logits") {
    const max = scores[findMaxIndex(scores)];
    const weights = scores.map((logit) => Math.exp(logit - max));
    const total = weights.reduce((a, b) => a + b);
    scores = weights.map((weight) => weight / total);
  }
  checkFiniteOutput(scores);
  return scores;
}

function createClassification(labels, probabilities) {
  const best = findMaxIndex(probabilities);
  const scores = Object.fromEntries(labels.map((label, index) => [label, probabilities[index]]));
  return { label: labels[best], score: probabilities[best], scores, unknown: 0, skipped: 0, truncated: 0 };
}

function findBestClasses({ shape: [timestepCount], data }) {
  const size = data.length / timestepCount;
  return Array.from({ length: timestepCount }, (_, timestep) => {
    const probabilities = computeProbabilities(data.slice(timestep * size, (timestep + 1) * size));
    const index = findMaxIndex(probabilities);
    return { index, label: MODEL.labels[index], score: probabilities[index] };
  });
}

export function decodeLabel({ data }) {
  return { result: createClassification(MODEL.labels, computeProbabilities(data)) };
}

export function decodeNextToken({ shape, data }) {
  const probabilities = computeProbabilities(data.slice(-shape.at(-1)));
  const { ids, tokens } = MODEL.nextTokens;
  return {
    result: createClassification(
      tokens,
      ids.map((id) => probabilities[id]),
    ),
  };
}

export function decodeTags(output) {
  const classes = findBestClasses(output);
  const [labels, scores] = [classes.map(({ label }) => label), classes.map(({ score }) => score)];
  return { result: { tokens: [], labels, scores, unknown: 0, skipped: 0, truncated: 0 } };
}

// Greedy decoding, which merges repeats. The label of the blank is the empty string.
export function decodeCtc(output, memory) {
  const [previous, classes] = [memory ?? { text: "", score: 1, index: -1 }, findBestClasses(output)];
  const symbols = classes.filter(({ index }, timestep) => index !== (classes[timestep - 1] ?? previous).index);
  const text = previous.text + symbols.map(({ label }) => label).join("");
  const score = previous.score * multiplyAll(classes.map((best) => best.score));
  return {
    result: { text, score, unknown: 0, skipped: 0, truncated: 0 },
    memory: { text, score, index: classes.at(-1).index },
  };
}
