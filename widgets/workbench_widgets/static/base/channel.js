// Messages and questions to Python, and its answers.

const POLLING_MS = 400;

export class Channel {
  waiting = new Map();
  prefix = Math.random().toString(36).slice(2); // every view of the widget hears every answer
  count = 0;
  isMuted = false; // while the kernel is gone, and once the view is
  isPolling = false;

  /** `onLost` is called if a message cannot be sent. */
  constructor(model, onLost) {
    this.model = model;
    this.onLost = onLost;
    model.on("msg:custom", this.#hear);
  }

  send(message, buffers) {
    try {
      if (!this.isMuted) this.model.send(message, undefined, buffers);
    } catch {
      this.onLost();
    }
  }

  /** Resolves to the answer, or to the bytes of a file. Rejects with Python's message. */
  ask(question, details) {
    const ticket = `${this.prefix}-${this.count++}`;
    return new Promise((resolve, reject) => {
      this.send({ action: "ask", ticket, question, ...details });
      this.waiting.set(ticket, { resolve, reject });
    });
  }

  /** Colab gets nothing that a job's thread sends. So while one is at work, that is asked for now and then. */
  watchJobs() {
    const poll = async () => {
      await this.ask("backlog").catch(() => {}); // an error shows at the next gesture
      this.isPolling = false;
      this.watchJobs();
    };
    if (this.isPolling || this.isMuted || !this.#isWorking) return;
    this.isPolling = true;
    setTimeout(() => (this.#isWorking ? poll() : (this.isPolling = false)), POLLING_MS);
  }

  get #isWorking() {
    return Boolean(this.model.get("results").busy || this.model.get("asking")?.doing);
  }

  close() {
    this.isMuted = true;
    this.model.off("msg:custom", this.#hear);
  }

  #hear = ({ ticket, answer, error }, buffers) => {
    const asker = this.waiting.get(ticket);
    this.waiting.delete(ticket);
    if (error) asker?.reject(new Error(error));
    else asker?.resolve(buffers?.[0] ?? answer);
  };
}
