// The parts of `schemas/openapi.json` that the page reads.

export interface Routes {
  status: Status;
  workers: { items: Worker[] };
  tenants: { items: Tenant[] };
  trials: Listing<Trial>;
  trial: Story;
  logs: { lines: { at: string; text: string }[]; next: string | null; at_end: boolean };
  decisions: Listing<Decision>;
  usage: { rows: UsageRow[]; total: UsageRow; overhead: UsageRow };
  history: History;
}

export type Child = Node | string | number | false | null | undefined | Child[];
export type Query = Record<string, string | number | null | undefined>;
/** Made once for each address, then asked for its content again and again. */
export type Page = (query: Record<string, string>) => () => Promise<Child>;
export type Point = [millis: number, value: number];
export type History = Record<"waiting" | "running" | "desired", Point[]>;

export interface Listing<T> {
  items: T[];
  next: string | null;
}

export interface Status {
  at: string;
  waiting: number;
  waiting_is_lower_bound: boolean;
  running: number;
  expected: number;
  oldest_wait_seconds: number;
  workers: Record<string, number>;
  desired_capacity: number;
  cost_per_hour: number;
  pools: Pool[];
  queues: Queue[];
  warnings: string[];
}

export interface Queue {
  tenant: string;
  task: string;
  waiting: number;
  waiting_is_lower_bound: boolean;
  oldest_wait_seconds: number;
  reason: string;
}

export interface Hardware {
  instance_type: string | null;
  cpus: number | null;
  memory_gib: number | null;
  gpus: number | null;
  gpu: string | null;
  price_per_hour: number | null;
}

export interface Pool {
  name: string;
  base: boolean;
  spot: boolean;
  state: string;
  desired_capacity: number | null;
  max_workers: number | null;
  workers: Record<string, number>;
  running: number;
  types: Hardware[];
}

export interface Worker extends Hardware {
  name: string;
  pool: string;
  state: string;
  reason: string | null;
  started_because: string | null;
  launched_at: string;
  idle_seconds: number | null;
  dedicated_to: string | null;
  trials: { id: string; tenant: string; progress: Progress | null }[];
}

export interface Tenant {
  name: string;
  state: string;
  monthly_budget: number | null;
}

export interface Progress {
  fraction: number | null;
  message: string | null;
}

export interface Trial {
  id: string;
  state: string;
  reason: string;
  task: string | null;
  tenant: string | null;
  batch: string | null;
  priority: number;
  retry_of: string | null;
  retried_as: string | null;
  submitted_at: string | null;
  ended_at: string | null;
  instance_type: string | null;
  seconds: number;
  cost: number;
  progress: Progress | null;
}

export interface Story extends Trial {
  input: unknown;
  output: unknown;
  args: string[];
  needs: object;
  image: string | null;
  cancel: { at: string; by: string | null; reason: string | null } | null;
  attempts: Attempt[];
  queue: { place: number; place_is_lower_bound: boolean; estimated_start: string | null } | null;
}

export interface Attempt {
  number: number;
  worker: string;
  pool: string;
  revision: string | null;
  started_at: string;
  ended_at: string | null;
  reason: string | null;
}

export interface Decision {
  at: string;
  pool: string;
  action: string;
  worker: string | null;
  desired_capacity: number | null;
  reason: string;
}

export interface UsageRow {
  day: string | null;
  pool: string | null;
  tenant: string | null;
  attempts: number;
  machine_seconds: number;
  cost: number;
}
