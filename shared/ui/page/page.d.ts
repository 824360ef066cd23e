// The page's own types. Those of the API are in `types.d.ts`, which `make schemas` generates.

import type { MachineType, paths, Worker } from "./types";

type Answer<Path extends keyof paths> = paths[Path]["get"]["responses"][200]["content"]["application/json"];

/** What each route answers. `history` is served by `spillway ui` alone. */
export type Routes = { [Path in keyof paths as Path extends `/${infer Name}` ? Name : never]: Answer<Path> } & {
  history: History;
};

export type Child = Node | string | number | false | null | undefined | Child[];
export type Query = Record<string, string | number | null | undefined>;
/** Made once for each address, then asked for its content again and again. */
export type Page = (query: Record<string, string>) => () => Promise<Child>;
export type Point = [millis: number, value: number];
export type History = Record<"waiting" | "running" | "desired", Point[]>;
export type Hardware = MachineType | Worker;
