BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE category (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	CONSTRAINT pk_category PRIMARY KEY (id), 
	CONSTRAINT uq_category_name UNIQUE (name)
);
INSERT INTO "category" VALUES(1,'dog');
INSERT INTO "category" VALUES(2,'cat');
INSERT INTO "category" VALUES(3,'lynx');
CREATE TABLE change (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	video_id INTEGER NOT NULL, 
	track_id INTEGER, 
	start INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	CONSTRAINT fk_change_track_id FOREIGN KEY(track_id) REFERENCES track (id), 
	CONSTRAINT fk_change_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "change" VALUES(1,1,NULL,0,0);
INSERT INTO "change" VALUES(2,1,NULL,0,0);
INSERT INTO "change" VALUES(3,1,1,2,3);
INSERT INTO "change" VALUES(4,1,NULL,0,0);
INSERT INTO "change" VALUES(5,1,NULL,0,0);
INSERT INTO "change" VALUES(6,1,1,3,8);
INSERT INTO "change" VALUES(7,1,1,0,2);
INSERT INTO "change" VALUES(8,1,NULL,0,0);
INSERT INTO "change" VALUES(9,1,1,6,8);
INSERT INTO "change" VALUES(10,1,NULL,0,0);
INSERT INTO "change" VALUES(11,1,2,0,1);
INSERT INTO "change" VALUES(12,1,NULL,0,0);
INSERT INTO "change" VALUES(13,1,NULL,0,0);
INSERT INTO "change" VALUES(14,1,NULL,0,0);
INSERT INTO "change" VALUES(15,1,1,4,5);
INSERT INTO "change" VALUES(16,1,NULL,0,8);
CREATE TABLE job (
	id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	tracker TEXT NOT NULL, 
	quality TEXT, 
	cancelled BOOLEAN NOT NULL, 
	error TEXT, 
	lease_owner TEXT, 
	lease_until DOUBLE NOT NULL, 
	timed_shapes INTEGER NOT NULL, 
	timed_seconds DOUBLE NOT NULL, 
	CONSTRAINT pk_job PRIMARY KEY (id), 
	CONSTRAINT fk_job_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT uq_job_operation_id UNIQUE (operation_id)
);
INSERT INTO "job" VALUES(1,2,'sam2',NULL,0,NULL,NULL,0.0,0,0.0);
INSERT INTO "job" VALUES(2,6,'sam2',NULL,0,NULL,NULL,0.0,0,0.0);
INSERT INTO "job" VALUES(3,7,'sam2',NULL,0,NULL,NULL,0.0,0,0.0);
CREATE TABLE leg (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	track_id INTEGER NOT NULL, 
	direction SMALLINT NOT NULL, 
	start INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	mends BOOLEAN NOT NULL, 
	breaks SMALLINT NOT NULL, 
	agreed INTEGER NOT NULL, 
	finished BOOLEAN NOT NULL, 
	superseded_by INTEGER, 
	CONSTRAINT pk_leg PRIMARY KEY (id), 
	CONSTRAINT fk_leg_job_id FOREIGN KEY(job_id) REFERENCES job (id), 
	CONSTRAINT fk_leg_superseded_by FOREIGN KEY(superseded_by) REFERENCES operation (id), 
	CONSTRAINT fk_leg_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "leg" VALUES(1,1,1,-1,1,-1,-1,0,3,0,1,NULL);
INSERT INTO "leg" VALUES(2,1,1,1,3,8,8,0,3,0,1,NULL);
INSERT INTO "leg" VALUES(3,2,2,1,1,1,8,0,0,0,0,NULL);
INSERT INTO "leg" VALUES(4,3,1,1,5,5,6,1,0,0,0,NULL);
INSERT INTO "leg" VALUES(5,3,1,-1,3,3,2,1,0,0,0,NULL);
CREATE TABLE operation (
	id INTEGER NOT NULL, 
	video_id INTEGER NOT NULL, 
	author TEXT NOT NULL, 
	label TEXT NOT NULL, 
	state TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_operation PRIMARY KEY (id), 
	CONSTRAINT fk_operation_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "operation" VALUES(1,1,'local','Add dog','active',1.79904209726092433928e+09);
INSERT INTO "operation" VALUES(2,1,'local','Track dog','active',1.79904209727603101726e+09);
INSERT INTO "operation" VALUES(3,1,'local','Mark absent from frame 6','active',1.79904209736599731447e+09);
INSERT INTO "operation" VALUES(4,1,'local','Add cat','active',1.7990420973807191849e+09);
INSERT INTO "operation" VALUES(5,1,'local','Rename cat to lynx','active',1.79904209738604331015e+09);
INSERT INTO "operation" VALUES(6,1,'local','Track lynx','active',1.79904209739371633534e+09);
INSERT INTO "operation" VALUES(7,1,'local','Correct frame 4','undone',1.79904209740036296846e+09);
CREATE TABLE project (
	uid TEXT NOT NULL, 
	CONSTRAINT pk_project PRIMARY KEY (uid)
);
INSERT INTO "project" VALUES('5e3e6b2cb15841ab8107e88228fdb8f5');
CREATE TABLE shape (
	id INTEGER NOT NULL, 
	track_id INTEGER NOT NULL, 
	frame INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	origin TEXT NOT NULL, 
	visibility TEXT NOT NULL, 
	confidence DOUBLE NOT NULL, 
	accepted BOOLEAN NOT NULL, 
	direction SMALLINT NOT NULL, 
	overrules BOOLEAN NOT NULL, 
	x0 DOUBLE, 
	y0 DOUBLE, 
	x1 DOUBLE, 
	y1 DOUBLE, 
	counts TEXT, 
	prompt JSON, 
	CONSTRAINT pk_shape PRIMARY KEY (id), 
	CONSTRAINT fk_shape_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT fk_shape_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "shape" VALUES(1,1,2,1,'person','visible',1.0,0,0,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(2,1,3,2,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(3,1,4,2,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(4,1,5,2,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(5,1,6,2,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(6,1,7,2,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(7,1,1,2,'model','visible',0.9,0,-1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(8,1,0,2,'model','visible',0.9,0,-1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL);
INSERT INTO "shape" VALUES(9,1,7,3,'interpolated','out_of_view',1.0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(10,1,6,3,'person','out_of_view',1.0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(11,2,0,4,'person','visible',1.0,0,0,0,1.0,2.0,30.0,20.0,NULL,NULL);
INSERT INTO "shape" VALUES(12,1,4,7,'person','visible',1.0,0,0,0,40.0,10.0,50.0,20.0,'ZX1:f000000000000000000f]1',NULL);
CREATE TABLE track (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	video_id INTEGER NOT NULL, 
	has_masks BOOLEAN NOT NULL, 
	revision INTEGER NOT NULL, 
	CONSTRAINT fk_track_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "track" VALUES(1,1,1,4);
INSERT INTO "track" VALUES(2,1,0,3);
CREATE TABLE track_version (
	track_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	category_id INTEGER NOT NULL, 
	deleted BOOLEAN NOT NULL, 
	CONSTRAINT pk_track_version PRIMARY KEY (track_id, operation_id), 
	CONSTRAINT fk_track_version_category_id FOREIGN KEY(category_id) REFERENCES category (id), 
	CONSTRAINT fk_track_version_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT fk_track_version_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "track_version" VALUES(1,1,1,0);
INSERT INTO "track_version" VALUES(2,4,2,0);
INSERT INTO "track_version" VALUES(2,5,3,0);
CREATE TABLE video (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name TEXT NOT NULL, 
	path TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	frame_count INTEGER NOT NULL, 
	width INTEGER NOT NULL, 
	height INTEGER NOT NULL, 
	fps DOUBLE NOT NULL, 
	pixel_aspect DOUBLE NOT NULL, 
	decord_exact BOOLEAN NOT NULL, 
	CONSTRAINT uq_video_fingerprint UNIQUE (fingerprint), 
	CONSTRAINT uq_video_name UNIQUE (name)
);
INSERT INTO "video" VALUES(1,'clip','clip','8944edd5616b84458a71cc8f301973a0',8,96,32,30.0,1.0,0);
CREATE INDEX ix_operation_video_id ON operation (video_id, author, state);
CREATE INDEX ix_track_video_id ON track (video_id);
CREATE INDEX ix_shape_origins ON shape (track_id, origin, frame);
CREATE INDEX ix_shape_versions ON shape (track_id, frame, operation_id);
CREATE INDEX ix_leg_finished ON leg (finished);
CREATE INDEX ix_leg_job_id ON leg (job_id);
CREATE INDEX ix_leg_track_id ON leg (track_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('video',1);
INSERT INTO "sqlite_sequence" VALUES('change',16);
INSERT INTO "sqlite_sequence" VALUES('track',2);
COMMIT;
