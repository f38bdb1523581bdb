"""Made-up secrets, each with the text it stands in (at §), and text that only looks like them.

The tokens are put together at run time, so that no scanner takes this file for a leak.
"""

RANDOM = "q7Zt4LmW9xKc2VbN8rYh5JdF3sGp6TaE1uXo"
PASSWORD = "Tr0ub4dor3x"

_PREFIXES = (
    *("sk-", "sk-proj-", "sk-ant-api03-", "sk-or-v1-", "sk_live_", "rk_test_", "gsk_", "whsec_", "whsk_"),
    *("ghp_", "gho_", "ghs_", "github_pat_11A_", "glpat-", "glptt-", "glsa_", "xoxb-1234-", "xapp-1-"),
    *("AIza", "ya29.", "hf_", "npm_", "xai-", "tvly-dev-", "pypi-Ag", "tskey-auth-", "hvs.", "dop_v1_"),
)
_KEY = "-----BEGIN {0}PRIVATE KEY-----\n" + f"{RANDOM}+/\n" * 3

SECRETS = [
    *((f"{prefix[:-1]} is §, I think", prefix + RANDOM) for prefix in _PREFIXES),
    ("§", "AKIA" + RANDOM[:16].upper()),
    ("§", "tk_" + RANDOM[:29].lower()),
    ("§", f"SG.{RANDOM[:22]}.{RANDOM}"),
    ("§", f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{RANDOM}"),
    ("\x1b[32m§\x1b[0m", f"ghp_{RANDOM}"),
    ("next=%2Fcb%3Fk%3D§", f"sk-{RANDOM}"),
    ("§", _KEY.format("") + "-----END PRIVATE KEY-----"),
    ("§", _KEY.format("OPENSSH ") + "-----END OPENSSH PRIVATE KEY-----"),
    ("§\n[output cut]", _KEY.format("RSA ").rstrip()),
    # In URLs
    ("postgresql://app:§@db.internal:5432/app", PASSWORD),
    ("redis://:§@cache:6379", PASSWORD),
    ("git clone https://§@example.com/a/b.git", RANDOM),
    ("https://example.com/a?access_token=§&page=2", RANDOM),
    ("https://example.com/a?page=2&key=§", RANDOM),
    ("https://example.com/a?X-Amz-Signature=§&b=1", RANDOM),
    ("https://hooks.slack.com/services/§", f"T0000000/B0000000/{RANDOM[:24]}"),
    ("https://discord.com/api/webhooks/123456789012345678/§", RANDOM),
    ("https://api.telegram.org/bot123456789:§/sendMessage", f"AA{RANDOM}"),
    ("the bot is 123456789:§", f"AA{RANDOM}"),
    # In commands
    ("mysql -u root -p§ shop", PASSWORD),
    ("mysqldump -h db -p'§' shop", "two words"),
    ("sshpass -p § ssh host", PASSWORD),
    ("docker login -u me -p § registry.example.com", PASSWORD),
    ("redis-cli -h cache -a § ping", PASSWORD),
    ("unzip -P § files.zip", PASSWORD),
    ("openssl enc -d -pass pass:§ -in a", PASSWORD),
    ("htpasswd -b users me §", PASSWORD),
    ("curl -s -u admin:§ https://example.com", PASSWORD),
    ("echo § | sudo -S apt update", PASSWORD),
    ("deploy --password § --verbose", PASSWORD),
    ("deploy --api-key=§ --verbose", RANDOM),
    ("CREATE USER app IDENTIFIED BY '§';", PASSWORD),
    ("ALTER ROLE app WITH PASSWORD '§';", PASSWORD),
    # In headers
    ("curl -H 'Authorization: Bearer §' https://example.com", RANDOM),
    ("Authorization: Basic §", "dXNlcjpwYXNz"),
    ("X-Api-Key: §", RANDOM),
    ("Cookie: §", f"sid={RANDOM}; theme=dark"),
    # By name
    ("export OPENAI_API_KEY=§ && make", RANDOM),
    ("export MY_SERVICE_TOKEN='§'", "abcdef123"),
    ("AWS_SECRET_ACCESS_KEY=§", f"{RANDOM}/+Ab"),
    ("aws configure set aws_secret_access_key §", RANDOM),
    ("PGPASSWORD=§ psql", "swordfish"),
    ("DB_PASS=§", "swordfish"),
    ("DB_PASSWORD=§", "kq[2x.Yz"),
    ("Client(auth=Login(password=§))", PASSWORD),
    ("password: §", "swordfish"),
    ('client_secret = "§"', RANDOM),
    ("{'api_key': '§', 'n': 1}", RANDOM),
    ("Server=db;Password=§;Database=shop", PASSWORD),
    ("<password>§</password>", PASSWORD),
    ("machine example.com login me password §", PASSWORD),
    ("- name: DB_PASSWORD\n  value: §", "swordfish"),
    ("The password is §.", PASSWORD),
    ("my password for staging is §, thanks", "hunter2"),
]

ORDINARY = [
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
    "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "sha256=e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "7a360ee3-d25c-4675-9949-b86d189f4fd0",
    "20261225_044733_d27318:7a360ee3-d25c-4675-9949-b86d189f4fd0:92f50c90",
    f"call_{RANDOM} toolu_{RANDOM} task-{RANDOM} disk_{RANDOM}",
    "used 4200 tokens; max_tokens=100000; token_count: 1234567",
    "pip install scikit-learn sk-learn-contrib-lightning",
    "git clone git@example.com:team/project.git",
    "https://example.com:8443/a?page=2&sort=name#top",
    "ssh://deploy@example.com:22/srv",
    "ssh -p 2222 host && mkdir -p build && docker run -p 8080:80 web",
    "mysql -u root -p shop",
    "export API_KEY=$API_KEY",
    'curl -H "Authorization: Bearer ${TOKEN}" https://example.com',
    "postgres://app:${DB_PASSWORD}@db/app",
    "token: ${{ secrets.GITHUB_TOKEN }}",
    "api_key = os.environ['API_KEY']",
    "password = getpass.getpass()",
    "connect(user=user, password=db_password)",
    "def login(user: str, password: str) -> Token:",
    "if retry(error, api_key=client_api_key):",
    "if token == expected_token:",
    "The password is incorrect. Reset your password to continue.",
    "the bearer of bad news",
    "48 tests pass, 0 fail. PASS: test_login",
    "TOKEN_FILE=/run/secrets/token",
    f"-----BEGIN PUBLIC KEY-----\n{RANDOM}\n-----END PUBLIC KEY-----",
    f"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{RANDOM} me@laptop",
    '{ "kept" :  "as it was written",\n"n": 1.50 }',
]
