// Decodes and shrinks an image as `mambacnn predict` does. A canvas's own filter depends on the
// browser, and changes predictions. An image is {data, width, height}, with RGBA bytes.

// Canvases are read in strips of about this many pixels: iOS refuses one above 16 megapixels.
const STRIP_PIXELS = 2e6;
const JPEG_DRAFT_FACTORS = [8, 4, 2, 1];
const JPEG_END_MARKER = Uint8Array.of(0xff, 0xd9);

/** Return the upright image, reduced to a short side of at least `minSide`, or null on failure. */
export async function decodeImage(blob, minSide, isJpeg) {
  const decodeParts = async (...parts) => {
    const bitmap = await createImageBitmap(new Blob(parts)).catch(() => null);
    try {
      return bitmap && reduceBitmap(bitmap, computeReductionFactor(bitmap, minSide, isJpeg));
    } finally {
      bitmap?.close();
    }
  };
  const image = await decodeParts(blob);
  if (image || !isJpeg) return image;
  // A JPEG may lack only its end marker. If image data is missing too, padding changes the pixels.
  const terminated = await decodeParts(blob, JPEG_END_MARKER);
  const padded = await decodeParts(blob, new Uint8Array(4096).fill(0x55), JPEG_END_MARKER);
  return terminated && padded?.data.every((value, index) => value === terminated.data[index]) ? terminated : null;
}

/** Return the integer factor by which `io.images.read_image` shrinks an image for `minSide`. */
function computeReductionFactor({ width, height }, minSide, isJpeg) {
  const side = Math.min(width, height);
  if (!minSide || side < minSide) return 1;
  const draftFactor = isJpeg ? JPEG_DRAFT_FACTORS.find((factor) => factor * minSide <= side) : 1;
  return draftFactor * Math.floor(Math.ceil(side / draftFactor) / minSide);
}

/** Composite `bitmap` on white, and average each block of `factor` by `factor` pixels. */
function reduceBitmap(bitmap, factor) {
  const [width, height] = [Math.ceil(bitmap.width / factor), Math.ceil(bitmap.height / factor)];
  const data = new Uint8ClampedArray(4 * width * height).fill(255);
  const sourceWidth = bitmap.width;
  const stripHeight = Math.min(factor * Math.ceil(STRIP_PIXELS / sourceWidth / factor), bitmap.height);
  const context = new OffscreenCanvas(sourceWidth, stripHeight).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  for (let top = 0; top < bitmap.height; top += stripHeight) {
    const rowCount = Math.min(stripHeight, bitmap.height - top);
    context.fillRect(0, 0, sourceWidth, rowCount);
    context.drawImage(bitmap, 0, top, sourceWidth, rowCount, 0, 0, sourceWidth, rowCount);
    averageBlocks(context.getImageData(0, 0, sourceWidth, rowCount), factor, data.subarray((4 * width * top) / factor));
  }
  return { data, width, height };
}

function averageBlocks({ data, width, height }, factor, output) {
  let target = 0;
  for (let top = 0; top < height; top += factor) {
    const bottom = Math.min(top + factor, height);
    for (let left = 0; left < width; left += factor, target += 4) {
      const right = Math.min(left + factor, width);
      let red = 0, green = 0, blue = 0;
      for (let y = top; y < bottom; y++) {
        for (let index = 4 * (y * width + left); index < 4 * (y * width + right); index += 4) {
          red += data[index];
          green += data[index + 1];
          blue += data[index + 2];
        }
      }
      const count = (bottom - top) * (right - left);
      output[target] = Math.round(red / count);
      output[target + 1] = Math.round(green / count);
      output[target + 2] = Math.round(blue / count);
    }
  }
}

/** Resize as Pillow's antialiased bilinear filter does, to `channelCount` bytes for each pixel. */
export function resizeImage(image, width, height, channelCount) {
  return resizeRowsAndTranspose(resizeRowsAndTranspose(image, width, 4), height, channelCount);
}

function resizeRowsAndTranspose({ data, width, height }, outputWidth, channelCount) {
  const output = new Uint8ClampedArray(channelCount * outputWidth * height).fill(255);
  const scale = width / outputWidth;
  const radius = Math.max(scale, 1);
  for (let x = 0; x < outputWidth; x++) {
    const center = (x + 0.5) * scale;
    const start = Math.max(Math.round(center - radius), 0);
    const length = Math.min(Math.round(center + radius), width) - start;
    const weights = Float64Array.from({ length }, (_, tap) => Math.max(1 - Math.abs(start + tap + 0.5 - center) / radius, 0));
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let y = 0; y < height; y++) {
      for (let channel = 0; channel < 3; channel++) {
        const source = 4 * (y * width + start) + channel;
        let sum = 0;
        for (let tap = 0; tap < length; tap++) sum += weights[tap] * data[source + 4 * tap];
        output[channelCount * (x * height + y) + channel] = Math.round(sum / total);
      }
    }
  }
  return { data: output, width: height, height: outputWidth };
}

/** Return a JPEG of `image` whose long side is at most `maxSide`, as an ArrayBuffer. */
export async function encodePreview(image, maxSide) {
  const scale = Math.min(maxSide / Math.max(image.width, image.height), 1);
  const [width, height] = [image.width, image.height].map((side) => Math.ceil(side * scale));
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(new ImageData(resizeImage(image, width, height, 4).data, width), 0, 0);
  return (await canvas.convertToBlob({ type: "image/jpeg", quality: 0.8 })).arrayBuffer();
}
