/** One page of a list. Only an empty `nextPageToken` marks the last. */
export interface Page<T> {
  items: T[];
  nextPageToken: string;
}

/** A list that is fetched as it is read. Use it in `for await`, or call `all()` or `page()`. */
export class Listing<T> implements AsyncIterable<T> {
  /** Fetches the first page, or the one that an earlier page's `nextPageToken` names. */
  readonly page: (pageToken?: string) => Promise<Page<T>>;

  constructor(page: (pageToken?: string) => Promise<Page<T>>) {
    this.page = page;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void> {
    let pageToken = "";
    do {
      const { items, nextPageToken } = await this.page(pageToken);
      yield* items;
      pageToken = nextPageToken;
    } while (pageToken);
  }

  /** Fetches every page. */
  async all(): Promise<T[]> {
    const items: T[] = [];
    for await (const item of this) items.push(item);
    return items;
  }
}
