// Submit, cancel and listen with the AWS SDK for JavaScript.
//
//   npx tsx client.ts submit ID TASK [INPUT_JSON]
//   npx tsx client.ts cancel ID [REASON]
//   npx tsx client.ts listen [ID]     prints events, for ever or until that trial ends

import { DeleteMessageCommand, ReceiveMessageCommand, SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";

/** `schemas/event.schema.json` has the other fields. */
interface SpillwayEvent {
  id: string | null;
  state: string;
  seq: number;
  reason: string;
  code: string;
  output: unknown;
  refers_to?: string;
}

const sqs = new SQSClient();

async function send(message: object): Promise<void> {
  const body = JSON.stringify(message);
  await sqs.send(new SendMessageCommand({ QueueUrl: process.env.SPILLWAY_QUEUE_URL, MessageBody: body }));
}

/** Safe to repeat: the same id with the same content runs once. */
async function submit(id: string, task: string, input?: unknown): Promise<void> {
  await send({ id, task, input });
}

async function cancel(id: string, reason?: string): Promise<void> {
  await send({ action: "cancel", id, by: "client.ts", reason });
}

async function listen(until?: string): Promise<void> {
  const QueueUrl = process.env.SPILLWAY_EVENTS_URL;
  // Events may come twice or out of order. An application keeps the last seq beside its own record of the trial.
  const lastSeq = new Map<string | null, number>();
  for (;;) {
    const { Messages = [] } = await sqs.send(new ReceiveMessageCommand({ QueueUrl, WaitTimeSeconds: 20 }));
    for (const { Body = "", ReceiptHandle } of Messages) {
      let isDone = false;
      try {
        const event: SpillwayEvent = JSON.parse(Body);
        if (typeof event.seq !== "number") throw new TypeError("it has no seq");
        isDone = Boolean(until) && until === (event.id ?? event.refers_to) && event.state !== "running";
        if (event.id === null || event.seq > (lastSeq.get(event.id) ?? -1)) {
          console.log(JSON.stringify(event));
          lastSeq.set(event.id, event.seq);
        }
      } catch (error) {
        // It would come again and fail again, so it goes to the log, whole.
        console.error(`cannot read this event (${error}): ${Body}`);
      }
      // Only now, so that a crash above loses no event.
      await sqs.send(new DeleteMessageCommand({ QueueUrl, ReceiptHandle }));
      if (isDone) return;
    }
  }
}

const [verb, id, second, third] = process.argv.slice(2);
if (verb === "submit" && id && second) await submit(id, second, JSON.parse(third ?? "null"));
else if (verb === "cancel" && id) await cancel(id, second);
else if (verb === "listen") await listen(id);
else {
  console.error("usage: client.ts submit ID TASK [INPUT_JSON] | cancel ID [REASON] | listen [ID]");
  process.exitCode = 2;
}
