// Questions to Python, and their answers.

export class Channel {
  waiting = new Map();
  prefix = Math.random().toString(36).slice(2); // every view of the widget hears every answer
  count = 0;

  constructor(model) {
    this.model = model;
    model.on("msg:custom", this.#hear);
  }

  /** Resolves to the answer, or to the bytes of a file. Rejects with Python's message. */
  ask(question, details) {
    const ticket = `${this.prefix}-${this.count++}`;
    return new Promise((resolve, reject) => {
      this.model.send({ action: "ask", ticket, question, ...details }); // throws once the kernel is gone
      this.waiting.set(ticket, { resolve, reject });
    });
  }

  close() {
    this.model.off("msg:custom", this.#hear);
  }

  #hear = ({ ticket, answer, error }, buffers) => {
    const asker = this.waiting.get(ticket);
    this.waiting.delete(ticket);
    if (error) asker?.reject(new Error(error));
    else asker?.resolve(buffers?.[0] ?? answer);
  };
}
