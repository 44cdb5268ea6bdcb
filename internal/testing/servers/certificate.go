package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

const (
	certificateFile = "cert.pem"
	keyFile         = "key.pem"
	bundleFile      = "bundle.pem"
)

// CertificateFile is the server's self-signed certificate, which clients should
// trust. With KeyFile it also serves as a client certificate.
func (p *Process) CertificateFile() string { return p.Path(certificateFile) }

// KeyFile is the private key of CertificateFile.
func (p *Process) KeyFile() string { return p.Path(keyFile) }

// BundleFile holds both KeyFile and CertificateFile, for servers that take the two in one file.
func (p *Process) BundleFile() string { return p.Path(bundleFile) }

// WriteCertificate creates CertificateFile, KeyFile and BundleFile. The certificate is for the loopback address.
func (p *Process) WriteCertificate() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "outbox test " + p.name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(48 * time.Hour),
		IPAddresses:           []net.IP{net.ParseIP(Loopback)},
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	certificatePEM := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER}))
	keyPEM := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return errors.Join(
		p.Write(certificateFile, certificatePEM),
		p.Write(keyFile, keyPEM),
		p.Write(bundleFile, keyPEM+certificatePEM),
	)
}
