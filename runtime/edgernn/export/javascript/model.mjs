// The object that `load` returns, as in model.py.

import { checkInputs } from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";
import { unwrapOutputs } from "./network.mjs";
import { openStream } from "./streams.mjs";

// A model that only maps arrays to arrays has no task.
export class Model {
  #network;
  #task;

  constructor(network, task, tokenizer) {
    [this.#network, this.#task] = [network, task];
    this.tokenizer = tokenizer;
    this.labels = MODEL.labels;
  }

  run(sample) {
    return unwrapOutputs(this.#network.run(checkInputs(sample, MODEL.inputs, this.tokenizer)));
  }

  predict(item) {
    if (!this.#task) throw new TypeError("this model has no predict; call run");
    return this.#task.predict(item);
  }

  stream(options = {}) {
    return openStream(this.#network, this.#task, options);
  }
}
