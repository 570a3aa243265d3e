// Names for the comments of the modules. Those in `Py` come from protocol.py.

type Bench = import("./main.js").Bench;

/** The element that `h` makes for a selector such as "button.chip". */
type ElementOf<Selector extends string> = Selector extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : Selector extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Selector]
    : HTMLElement;

/** A message's details may be left out only if none is required. */
type Details<Keys> = {} extends Keys ? [details?: Keys, buffers?: ArrayBuffer[]] : [details: Keys, buffers?: ArrayBuffer[]];
type Sender<Messages, Result = void> = <Name extends keyof Messages>(name: Name, ...details: Details<Messages[Name]>) => Result;
type Asker = <Name extends keyof Py.Questions>(
  name: Name,
  ...details: Details<Py.Questions[Name] & { at?: number }>
) => Promise<Py.Answers[Name]>;

// The widget's selectors match only HTML elements, and SVG elements that are used in the same ways.
interface ParentNode {
  querySelector(selector: string): HTMLElement | null;
  querySelectorAll(selector: string): NodeListOf<HTMLElement>;
}
