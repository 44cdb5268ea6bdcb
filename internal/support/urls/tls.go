package urls

import (
	"crypto/tls"
	"crypto/x509"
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
	file := func(parameter string) File { return File{parameter, u.Params.Get(parameter)} }
	config, err := LoadTLS(file("cacertfile"), file("certfile"), file("keyfile"))
	if err != nil {
		return nil, err
	}
	config.ServerName = u.Params.Get("server_name_indication")
	return config, nil
}

// File is a file that a URL's parameter names. Its path is empty if the URL lacks the parameter.
type File struct{ Parameter, Path string }

// LoadTLS returns TLS settings that trust the authorities in a file, or else the system's, and have any client certificate.
func LoadTLS(authorities, certificate, key File) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if authorities.Path != "" {
		certificates, err := os.ReadFile(authorities.Path)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", authorities.Parameter, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("%s %q holds no PEM certificate", authorities.Parameter, authorities.Path)
		}
	}
	if (certificate.Path == "") != (key.Path == "") {
		return nil, fmt.Errorf("a client certificate needs both URL parameters, %s and %s", certificate.Parameter, key.Parameter)
	}
	if certificate.Path != "" {
		pair, err := tls.LoadX509KeyPair(certificate.Path, key.Path)
		if err != nil {
			return nil, fmt.Errorf("load %s and %s: %w", certificate.Parameter, key.Parameter, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
