//! The look that pgweir's lab reports and live page share: SVG charts and one stylesheet.

/// The stylesheet for a page with these charts.
pub const STYLESHEET: &str = include_str!("page.css");
