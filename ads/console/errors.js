// Say what went wrong in the user's words. The service's messages are written for those who send it XML.

const PASSING = ["NoAnswer", "Unavailable", "OutcomeUnknown", "DeadlineExceeded", "RateLimited", "UnknownFatalError"];
export const VERBS = { C: "create", R: "read", U: "update", D: "delete" };

const REWORDINGS = [
  [/^line \d+: /, ""],
  [/^Element '[^']*'(, attribute '[^']*')?: /, ""],
  [/^(document|json-schema): /, ""],
  [
    /needs ([CRUD]+) in (?:its )?(\w+)-crud/,
    (_, letters, level) => `needs the right to ${[...letters].map((each) => VERBS[each]).join(" and ")} the ${level}`,
  ],
  [/its max-bytes/, "its quota of bytes"],
  [/; for a private one, name its owner too|; it is safe to retry|; retry.*/, ""],
  [/database instance/, "instance"],
];

function sentence(message) {
  const text = REWORDINGS.reduce((text, [pattern, better]) => text.replace(pattern, better), message);
  // A sentence that begins with a name must keep that name's spelling.
  return text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/(?<![.?])$/, ".");
}

// `code` is the protocol's name for the error, and `original` is the message as the service gave it.
export class Failure extends Error {
  constructor(code, original) {
    super(sentence(original));
    Object.assign(this, { code, original, isPassing: PASSING.includes(code) });
  }
}

// The user typed something that cannot be sent. `field` is the name of the form's field that holds it.
export class Mistake extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}
