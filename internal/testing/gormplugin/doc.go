// Package gormplugin has the tests of package ormadapter, on every database. They are here so that
// those who use that package with one database do not get the others' clients in their go.sum.
package gormplugin
