package pgpool

import (
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

func TestAnUnknownRoleIsBlamedOnTheUserName(t *testing.T) {
	unknownRole := &pgconn.PgError{Code: pgerrcode.InvalidAuthorizationSpecification}
	require.Regexp(t, "^check the user name", cure(unknownRole, "--database-url"))
}
