package urls

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// tlsParams are the URL parameters that configure TLS. The names come from RabbitMQ's URI specification, and are used
// for every broker.
var tlsParams = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}

// TLS returns the TLS settings of a URL whose scheme is secureScheme, and reads the certificate files that the URL
// names. For any other scheme it returns nil, or an error if the URL has TLS parameters, which would be ignored.
func (u *URL) TLS(secureScheme string) (*tls.Config, error) {
	if u.Scheme != secureScheme {
		for _, name := range tlsParams {
			if u.Params.Has(name) {
				return nil, fmt.Errorf("the URL parameter %q needs TLS; use the scheme %s://", name, secureScheme)
			}
		}
		return nil, nil //nolint:nilnil // A nil config is how clients are told not to use TLS.
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: u.Params.Get("server_name_indication")}
	if file := u.Params.Get("cacertfile"); file != "" {
		certificates, err := os.ReadFile(file) //nolint:gosec // The user names their own file.
		if err != nil {
			return nil, fmt.Errorf("read cacertfile: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("cacertfile %q holds no PEM certificate", file)
		}
	}
	certFile, keyFile := u.Params.Get("certfile"), u.Params.Get("keyfile")
	if (certFile == "") != (keyFile == "") {
		return nil, errors.New("a client certificate needs both URL parameters, certfile and keyfile")
	}
	if certFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("load certfile and keyfile: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
