BEGIN TRANSACTION;
CREATE TABLE expiries (key TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE services (key TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "services" VALUES('system','{"name":"system","location":"https://127.0.0.1:8259","stamp":1800001106.9204645}');
CREATE TABLE tokens (key TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "tokens" VALUES('3674122f5a3d9debddc0442d53a1f36a0ffeb46330533c6fa6b67764ea6f2545','{"digest":"3674122f5a3d9debddc0442d53a1f36a0ffeb46330533c6fa6b67764ea6f2545","user":"nobody","label":"valid","created":1800001106.9204645,"expires":1802593106.9204645,"revoked":null,"uid":65534}');
INSERT INTO "tokens" VALUES('61bf91a9077a4fb2ded687fb8f43d250ff97d259a494779e845ea3ed354816cc','{"digest":"61bf91a9077a4fb2ded687fb8f43d250ff97d259a494779e845ea3ed354816cc","user":"nobody","label":"revoked","created":1800001106.9204645,"expires":1802593106.9204645,"revoked":1800001106.9204645,"uid":65534}');
COMMIT;
PRAGMA user_version = 2;
