// Package browser has only tests: those that drive the console in headless Chromium.
package browser
