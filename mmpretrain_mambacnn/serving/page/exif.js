// Reads the capture time from a JPEG's EXIF segment.

const HEADER_BYTES = 262144;
const APP1_MARKER = 0xffe1;
const EXIF_SIGNATURE = 0x45786966;
const EXIF_DIRECTORY_TAG = 0x8769;
const DATE_TIME_ORIGINAL_TAG = 0x9003;

/** Return DateTimeOriginal as "YYYY-MM-DD HH:MM:SS", or undefined if it is absent or malformed. */
export async function readCaptureTime(blob) {
  const jpeg = new DataView(await blob.slice(0, HEADER_BYTES).arrayBuffer());
  try {
    let offset = 2;
    while (jpeg.getUint16(offset) !== APP1_MARKER || jpeg.getUint32(offset + 4) !== EXIF_SIGNATURE) {
      offset += 2 + jpeg.getUint16(offset + 2);
    }
    const tiff = new DataView(jpeg.buffer.slice(offset + 10));
    const isLittleEndian = tiff.getUint8(0) === "I".charCodeAt(0);
    const findTagValue = (directory, tag) => {
      for (let index = 0; index < tiff.getUint16(directory, isLittleEndian); index++) {
        const entry = directory + 2 + 12 * index;
        if (tiff.getUint16(entry, isLittleEndian) === tag) return tiff.getUint32(entry + 8, isLittleEndian);
      }
      throw new RangeError(`EXIF tag ${tag} is absent`);
    };
    const exifDirectory = findTagValue(tiff.getUint32(4, isLittleEndian), EXIF_DIRECTORY_TAG);
    const bytes = new Uint8Array(tiff.buffer, findTagValue(exifDirectory, DATE_TIME_ORIGINAL_TAG), 19);
    const match = /^([1-9]\d{3}):(\d\d):(\d\d) (\d\d:\d\d:\d\d)$/.exec(new TextDecoder().decode(bytes));
    return match ? `${match[1]}-${match[2]}-${match[3]} ${match[4]}` : undefined;
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}
