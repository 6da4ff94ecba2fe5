/** Any function. */
export type AnyFunction = (this: unknown, ...args: never[]) => unknown;

/**
 * Puts what `wrap` makes of a method in its place. That keeps the method's name
 * and its other properties, such as the one that util.promisify looks for.
 */
export function patch(owner: object, name: string, wrap: (real: never) => AnyFunction): void {
  const real = Reflect.get(owner, name) as AnyFunction;
  const wrapper = wrap(real as never);
  for (const key of Reflect.ownKeys(real)) {
    const descriptor = Object.getOwnPropertyDescriptor(real, key);
    if (descriptor && (typeof key === "symbol" ? !(key in wrapper) : key !== "prototype")) Reflect.defineProperty(wrapper, key, descriptor);
  }
  Object.defineProperty(owner, name, { value: wrapper, writable: true, configurable: true, enumerable: Object.prototype.propertyIsEnumerable.call(owner, name) });
}

/** A method whose arguments are passed on unread. */
export type Method<Result = unknown> = (this: unknown, ...args: unknown[]) => Result;

/** A view of the same bytes. */
export function bytesOf(data: ArrayBufferView | ArrayBuffer): Buffer {
  return ArrayBuffer.isView(data) ? Buffer.from(data.buffer, data.byteOffset, data.byteLength) : Buffer.from(data);
}
