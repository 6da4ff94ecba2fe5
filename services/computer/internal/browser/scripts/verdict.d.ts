/** What a script returns; verdict in ../scripts.go explains it. */
interface Verdict {
  gone?: boolean;
  problem?: string;
  x?: number;
  y?: number;
  download?: boolean;
  done?: boolean;
  decorated?: boolean;
}
