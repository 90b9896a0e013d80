//! Random access to a zlib stream, which can only be inflated from front to back.
//!
//! On its way through the stream, the reader saves a copy of zlib's state at regular distances.
//! A later read starts from the nearest copy before it.

use std::ops::Range;

use libz_rs_sys as zlib;

use crate::image::Image;

/// A checkpoint takes 46 KiB, and a read inflates half of the spacing before its first byte.
const MAX_USUAL_SPACING: usize = 512 << 10;
const MAX_CHECKPOINTS: usize = 256;
const STEP_BYTES: usize = 32 << 10;
const ZLIB_HEADER_BYTES: u64 = 2;

pub struct Deflated {
    /// Where the stream lies in its file.
    input: Range<u64>,
    spacing: usize,
    /// The state at each multiple of `spacing` that has been passed, but for zero.
    checkpoints: Vec<Inflater>,
    /// The state after the last read.
    cursor: Option<Inflater>,
}

impl Deflated {
    pub fn new(input: Range<u64>, inflated_bytes: usize) -> Self {
        // A unit needs a read in each of three sections. For a given number of checkpoints, these
        // reads together are shortest if each spacing follows the root of its section's length.
        let usual = (256 * inflated_bytes.isqrt()).clamp(1, MAX_USUAL_SPACING);
        Self {
            input: input.start + ZLIB_HEADER_BYTES..input.end,
            spacing: usual.max(inflated_bytes / MAX_CHECKPOINTS).next_multiple_of(STEP_BYTES),
            checkpoints: Vec::new(),
            cursor: None,
        }
    }

    /// Fills `out` with the inflated bytes from `start` on.
    pub fn read(&mut self, image: &Image, start: usize, out: &mut [u8]) -> Option<()> {
        let passed = self.checkpoints.len().min(start / self.spacing);
        let is_nearer = |it: &Inflater| (passed * self.spacing..=start).contains(&it.position);
        let mut cursor = match (self.cursor.take().filter(is_nearer), passed.checked_sub(1)) {
            (Some(cursor), _) => cursor,
            (None, Some(last)) => self.checkpoints[last].try_clone()?,
            (None, None) => Inflater::new(self.input.clone())?,
        };
        let mut skipped = vec![0; STEP_BYTES.min(start - cursor.position)];
        loop {
            if cursor.position == (self.checkpoints.len() + 1) * self.spacing {
                self.checkpoints.push(cursor.try_clone()?);
            }
            match (STEP_BYTES - cursor.position % STEP_BYTES).min(start - cursor.position) {
                0 => break,
                step => cursor.fill(image, &mut skipped[..step])?,
            }
        }
        cursor.fill(image, out)?;
        self.cursor = Some(cursor);
        Some(())
    }

    pub fn rest(&mut self) {
        self.cursor = None;
    }
}

/// zlib's state. Only its C interface can copy that.
struct Inflater {
    stream: Box<zlib::z_stream>,
    /// What is left of the input.
    input: Range<u64>,
    /// How many bytes have come out.
    position: usize,
}

impl Inflater {
    fn new(input: Range<u64>) -> Option<Self> {
        const NO_HEADER_AND_FULL_WINDOW: i32 = -15;
        let mut new = Self { stream: Box::default(), input, position: 0 };
        let size = size_of::<zlib::z_stream>() as i32;
        // SAFETY: the stream has its default values, and the version is the library's own.
        let status = unsafe {
            let version = zlib::zlibVersion();
            zlib::inflateInit2_(&raw mut *new.stream, NO_HEADER_AND_FULL_WINDOW, version, size)
        };
        (status == zlib::Z_OK).then_some(new)
    }

    fn try_clone(&self) -> Option<Self> {
        let mut stream = Box::<zlib::z_stream>::default();
        // SAFETY: the source was initialised. Its buffers' addresses are copied and not followed.
        let status = unsafe { zlib::inflateCopy(&raw mut *stream, &raw const *self.stream) };
        (status == zlib::Z_OK).then(|| Self { stream, input: self.input.clone(), ..*self })
    }

    fn fill(&mut self, image: &Image, out: &mut [u8]) -> Option<()> {
        let mut buffer = vec![0; out.len() / 2 + 64];
        (self.stream.next_out, self.stream.avail_out) = (out.as_mut_ptr(), out.len() as u32);
        while self.stream.avail_out > 0 {
            let length = self.input.end.checked_sub(self.input.start)?.min(buffer.len() as u64);
            let input = &mut buffer[..length as usize];
            image.read(self.input.start, input)?;
            (self.stream.next_in, self.stream.avail_in) = (input.as_ptr(), length as u32);
            // SAFETY: the stream was initialised, and points into `input` and `out`.
            let status = unsafe { zlib::inflate(&raw mut *self.stream, zlib::Z_NO_FLUSH) };
            self.input.start += length - u64::from(std::mem::take(&mut self.stream.avail_in));
            if status != zlib::Z_OK && (status != zlib::Z_STREAM_END || self.stream.avail_out > 0) {
                return None;
            }
        }
        self.position += out.len();
        Some(())
    }
}

impl Drop for Inflater {
    fn drop(&mut self) {
        // SAFETY: the stream was initialised, or else has no state, which zlib notices.
        unsafe { zlib::inflateEnd(&raw mut *self.stream) };
    }
}
