//! SVG charts for reports and the live page.
