package mysqlpool

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/outbox/outbox/internal/support/urls"
)

// otherModes maps the values of the Go client's tls, JDBC's useSSL and Prisma's sslaccept to MySQL's own modes.
var otherModes = map[string]string{
	"false": "DISABLED", "preferred": "PREFERRED", "skip-verify": "REQUIRED", "accept_invalid_certs": "REQUIRED",
	"true": "VERIFY_IDENTITY", "strict": "VERIFY_IDENTITY",
}

// configureTLS applies a URL's parameters as MySQL's own client does. The default mode is PREFERRED, or VERIFY_CA with an ssl-ca.
func configureTLS(config *mysql.Config, host string, given map[string]string) (err error) {
	fallback := "PREFERRED"
	if given["ssl-ca"] != "" {
		fallback = "VERIFY_CA"
	}
	mode := cmp.Or(given["ssl-mode"], otherModes[strings.ToLower(given["tls"])], given["tls"], fallback)
	config.TLS, err = urls.LoadTLS(
		urls.File{Parameter: "ssl-ca", Path: given["ssl-ca"]},
		urls.File{Parameter: "ssl-cert", Path: given["ssl-cert"]}, urls.File{Parameter: "ssl-key", Path: given["ssl-key"]})
	if err != nil {
		return err
	}
	config.TLS.ServerName = host
	switch strings.ReplaceAll(strings.ToUpper(mode), "-", "_") {
	case "DISABLED":
		config.TLS = nil
	case "PREFERRED":
		config.TLS.InsecureSkipVerify, config.AllowFallbackToPlaintext = true, true
	case "REQUIRED":
		config.TLS.InsecureSkipVerify = true
	case "VERIFY_CA":
		config.TLS.InsecureSkipVerify, config.TLS.VerifyConnection = true, verifyChain(config.TLS.RootCAs)
	case "VERIFY_IDENTITY":
	default:
		return errors.New("the URL's ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	return nil
}

// verifyChain checks who signed a server's certificate, and not the name in it. The certificates
// that MySQL makes itself name no host.
func verifyChain(authorities *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}
