// The results of a walk: in memory for rendering, and in IndexedDB until the user clears them.

const DATABASE_NAME = `mambacnn:${new URL(".", location).pathname}`;
const DATABASE_VERSION = 1;
// By record id: the result, the original file until it has a result, and {jpeg, heatMap}.
const STORE_NAMES = ["records", "files", "previews"];

function awaitRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** Dispatches "change" after any change to `records`, and "storageerror" if one was not saved. */
export class ResultStore extends EventTarget {
  /** Records by id. Ids sort in the order in which the images were added. */
  records = new Map();
  // The records that this tab may process: not those that another open tab has added.
  #ownedIds = new Set();
  #database = null;
  #files = new Map();
  #unsavedPreviews = new Map();
  #fileWrites = Promise.resolve();
  #channel = new BroadcastChannel(DATABASE_NAME); // Keeps other tabs up to date.

  async load() {
    this.#channel.onmessage = ({ data }) => this.#applyChange(data);
    const records = await this.#readStore("records");
    if (!records) this.dispatchEvent(new Event("storageerror"));
    this.#applyChange({ updated: records, adopted: records?.map(({ id }) => id) });
    addEventListener("pagehide", () => this.#channel.postMessage({ adopted: [...this.#ownedIds] }));
  }

  /** Return the pending records that this tab is to process. */
  listPendingRecords() {
    return [...this.records.values()].filter(({ id, status }) => status === "pending" && this.#ownedIds.has(id));
  }

  /** Add a pending record for each file, labeled with `plot`. */
  async addFiles(files, plot) {
    const addedTime = Date.now();
    const updated = files.map((file, index) => {
      const id = `${addedTime}-${String(index).padStart(6, "0")}-${Math.random().toString(36).slice(2, 8)}`;
      this.#files.set(id, file);
      this.#ownedIds.add(id);
      return { id, name: file.name, plot, added_time: addedTime, status: "pending" };
    });
    await this.#commitChange({ updated });
    // One transaction for each file, so that results are saved in between.
    for (const { id } of updated) this.#fileWrites = this.#fileWrites.then(() => this.#saveFile(id));
  }

  /** Merge `fields` into a record, unless it was deleted. A `preview` replaces the original file. */
  async updateRecord(id, fields, preview) {
    if (!this.records.has(id)) return;
    const record = { ...this.records.get(id), ...fields };
    if (fields.status === "pending") this.#ownedIds.add(id);
    const isFinal = record.status !== "pending" && !record.can_retry;
    if (isFinal) this.#files.delete(id);
    if (preview) this.#unsavedPreviews.set(id, preview);
    const isSaved = await this.#commitChange({ updated: [record] }, ({ files, previews }) => {
      if (isFinal) files.delete(id);
      if (preview) previews.put(preview, id);
    });
    if (isSaved && preview) this.#unsavedPreviews.delete(id);
  }

  async deleteRecords(ids) {
    await this.#commitChange({ deleted: ids }, (stores) => {
      for (const store of Object.values(stores)) ids.forEach((id) => store.delete(id));
    });
  }

  async getFile(id) {
    return this.#files.get(id) ?? this.#readStore("files", id);
  }

  async getPreview(id) {
    return this.#unsavedPreviews.get(id) ?? this.#readStore("previews", id);
  }

  // A failure is harmless while the page is open, since `#files` still has the file.
  async #saveFile(id) {
    if (this.#files.has(id)) await this.#runTransaction(({ files }) => this.#files.has(id) && files.put(this.#files.get(id), id));
  }

  #applyChange({ updated = [], deleted = [], adopted = [] }) {
    for (const id of adopted) this.#ownedIds.add(id);
    for (const record of updated) this.records.set(record.id, record);
    for (const collection of [this.records, this.#files, this.#unsavedPreviews, this.#ownedIds]) deleted.forEach((id) => collection.delete(id));
    this.dispatchEvent(new Event("change"));
  }

  async #commitChange(change, writeAttachments) {
    const transaction = this.#runTransaction((stores) => {
      for (const record of change.updated ?? []) stores.records.put(record, record.id);
      writeAttachments?.(stores);
    });
    this.#applyChange(change);
    const isSaved = await transaction;
    this.#channel.postMessage(change);
    if (!isSaved) this.dispatchEvent(new Event("storageerror"));
    return isSaved;
  }

  /** Open the database on first use, and again if the browser has closed it. */
  #openDatabase() {
    if (this.#database) return this.#database;
    const request = indexedDB.open(DATABASE_NAME, DATABASE_VERSION);
    request.onupgradeneeded = () => STORE_NAMES.forEach((name) => request.result.createObjectStore(name));
    return (this.#database = awaitRequest(request));
  }

  /** Return one value, or all without an `id`, or undefined on failure. */
  async #readStore(name, id) {
    try {
      const store = (await this.#openDatabase()).transaction(name).objectStore(name);
      return await awaitRequest(id ? store.get(id) : store.getAll());
    } catch {
      this.#database = null;
    }
  }

  /** Call `write` with the object stores by name, and return whether the transaction committed. */
  async #runTransaction(write) {
    try {
      const transaction = (await this.#openDatabase()).transaction(STORE_NAMES, "readwrite");
      write(Object.fromEntries(STORE_NAMES.map((name) => [name, transaction.objectStore(name)])));
      transaction.commit(); // Without this, a reload in the next moment would abort it.
      return await new Promise((resolve) => {
        transaction.oncomplete = () => resolve(true);
        transaction.onabort = () => resolve(false);
      });
    } catch {
      this.#database = null;
      return false;
    }
  }
}
