//! The page, in Chromium.
