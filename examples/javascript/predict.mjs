// A text artifact's model.onnx and tokenizer.json on onnxruntime-web, with no Python. Requires Node.js 26.
//
//   npm install --prefix examples/javascript
//   node examples/javascript/predict.mjs artifacts/sarcasm "area man wins nothing"
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as ort from "onnxruntime-web";
import { Tokenizer } from "../../runtime/edgernn/features/tokenizer.mjs";

const [folder, ...texts] = process.argv.slice(2);
if (!texts.length) {
  console.error("usage: node predict.mjs ARTIFACT_DIRECTORY TEXT...");
  process.exit(2);
}
const read = (name) => readFileSync(join(folder, name));
const manifest = JSON.parse(read("manifest.json"));
const tokenizer = new Tokenizer(JSON.parse(read("tokenizer.json")));

function probabilities(outputs) {
  if (manifest.output_kind === "probabilities") return outputs.length > 1 ? outputs : [1 - outputs[0], outputs[0]];
  const logits = outputs.length > 1 ? outputs : [0, outputs[0]];
  const weights = logits.map((logit) => Math.exp(logit - Math.max(...logits)));
  return weights.map((weight) => weight / weights.reduce((a, b) => a + b));
}

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(read("model.onnx"));
const [input] = manifest.inputs;
for (const text of texts) {
  const { ids, shape } = tokenizer.row(text);
  const outputs = await session.run({ [input.name]: new ort.Tensor(input.dtype, ids, [1, ...shape]) });
  const scores = probabilities([...outputs[manifest.outputs[0].name].data]);
  const score = Math.max(...scores);
  console.log(JSON.stringify({ label: manifest.labels[scores.indexOf(score)], score }));
}
