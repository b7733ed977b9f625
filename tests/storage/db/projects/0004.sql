BEGIN TRANSACTION;
CREATE TABLE account (
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	password_hash TEXT NOT NULL, 
	CONSTRAINT pk_account PRIMARY KEY (name)
);
INSERT INTO "account" VALUES('ann','admin','$argon2id$v=19$m=65536,t=3,p=4$NlY708Bif5kBEWPnNhWUJQ$m9EBaZk1YIHuOiTb+enu4xRcxEGwbc72do1KeD/xW/M');
INSERT INTO "account" VALUES('bob','annotator','$argon2id$v=19$m=65536,t=3,p=4$RxYN6KPg05YlC+05FpWcKA$kJp09wTZXIT1XXIwYy9+CbZdUwJwXllXvq2MdmS/3ts');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE assignment (
	video_id INTEGER NOT NULL, 
	assignee TEXT, 
	status TEXT NOT NULL, 
	CONSTRAINT pk_assignment PRIMARY KEY (video_id), 
	CONSTRAINT fk_assignment_video_id FOREIGN KEY(video_id) REFERENCES video (id) ON DELETE CASCADE
);
INSERT INTO "assignment" VALUES(1,'bob','open');
CREATE TABLE category (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	CONSTRAINT pk_category PRIMARY KEY (id), 
	CONSTRAINT uq_category_name UNIQUE (name)
);
INSERT INTO "category" VALUES(1,'hen');
INSERT INTO "category" VALUES(2,'dog');
INSERT INTO "category" VALUES(3,'pedestrian');
INSERT INTO "category" VALUES(4,'lynx');
CREATE TABLE category_list (
	operation_id INTEGER NOT NULL, 
	locked BOOLEAN NOT NULL, 
	categories JSON NOT NULL, 
	next_ids JSON, 
	CONSTRAINT pk_category_list PRIMARY KEY (operation_id), 
	CONSTRAINT fk_category_list_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
INSERT INTO "category_list" VALUES(1,0,'[{"id": 1, "name": "hen", "colour": "#22d3ee", "attributes": []}]',NULL);
CREATE TABLE "change" (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	video_id INTEGER, 
	track_id INTEGER, 
	start INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	operation_id INTEGER, frame_bin INTEGER, is_blank BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT fk_change_track_id FOREIGN KEY(track_id) REFERENCES track (id), 
	CONSTRAINT fk_change_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "change" VALUES(1,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(2,NULL,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(3,1,1,2,3,2,64,0);
INSERT INTO "change" VALUES(4,1,1,2,3,NULL,64,0);
INSERT INTO "change" VALUES(5,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(6,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(7,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(8,1,1,3,8,3,3,0);
INSERT INTO "change" VALUES(9,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(10,1,1,0,2,3,1,0);
INSERT INTO "change" VALUES(11,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(12,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(13,1,1,6,8,4,97,0);
INSERT INTO "change" VALUES(14,1,1,6,8,NULL,97,0);
INSERT INTO "change" VALUES(15,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(16,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(17,1,1,3,4,6,96,0);
INSERT INTO "change" VALUES(18,1,1,3,4,NULL,96,0);
INSERT INTO "change" VALUES(19,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(20,1,1,0,1,7,0,0);
INSERT INTO "change" VALUES(21,1,1,0,1,NULL,0,0);
INSERT INTO "change" VALUES(22,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(23,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(24,1,1,3,4,9,96,0);
INSERT INTO "change" VALUES(25,1,1,3,4,NULL,96,0);
INSERT INTO "change" VALUES(26,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(27,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(28,1,2,0,1,11,0,0);
INSERT INTO "change" VALUES(29,1,2,0,1,NULL,0,0);
INSERT INTO "change" VALUES(30,NULL,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(31,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(32,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(33,1,1,4,5,14,128,0);
INSERT INTO "change" VALUES(34,1,1,4,5,NULL,128,0);
INSERT INTO "change" VALUES(35,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(36,1,1,4,5,NULL,128,0);
INSERT INTO "change" VALUES(37,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(38,1,NULL,0,0,NULL,NULL,0);
INSERT INTO "change" VALUES(39,1,NULL,0,0,NULL,NULL,0);
CREATE TABLE comment (
	id INTEGER NOT NULL, 
	video_id INTEGER NOT NULL, 
	frame INTEGER NOT NULL, 
	author TEXT NOT NULL, 
	text TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	resolved BOOLEAN NOT NULL, 
	CONSTRAINT pk_comment PRIMARY KEY (id), 
	CONSTRAINT fk_comment_video_id FOREIGN KEY(video_id) REFERENCES video (id) ON DELETE CASCADE
);
INSERT INTO "comment" VALUES(1,1,3,'ann','Mind the tail',1799074299.6036398,0);
CREATE TABLE completion (
	video_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	ranges JSON NOT NULL, 
	CONSTRAINT pk_completion PRIMARY KEY (video_id, operation_id), 
	CONSTRAINT fk_completion_video_id FOREIGN KEY(video_id) REFERENCES video (id), 
	CONSTRAINT fk_completion_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
INSERT INTO "completion" VALUES(1,5,'[[0, 4]]');
CREATE TABLE credential (
	hash TEXT NOT NULL, 
	name TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	CONSTRAINT pk_credential PRIMARY KEY (hash), 
	CONSTRAINT fk_credential_name FOREIGN KEY(name) REFERENCES account (name)
);
CREATE TABLE digest (
	track_id INTEGER NOT NULL, 
	change_id INTEGER NOT NULL, 
	labelled INTEGER NOT NULL, 
	doubtful INTEGER NOT NULL, 
	accepted INTEGER NOT NULL, 
	spans JSON NOT NULL, video_id INTEGER, 
	CONSTRAINT pk_digest PRIMARY KEY (track_id), 
	CONSTRAINT fk_digest_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "digest" VALUES(1,39,7,2,4,'[[0, "untracked", false], [1, "doubtful", false], [2, "keyframe", false], [3, "accepted", false], [4, "doubtful", false], [5, "tracked", false], [6, "absent", false], [7, "held_absent", false]]',NULL);
INSERT INTO "digest" VALUES(2,30,1,0,1,'[[0, "keyframe", false], [1, "untracked", false]]',NULL);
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
INSERT INTO "job" VALUES(1,3,'sam2',NULL,0,NULL,NULL,0.0,0,0.0);
INSERT INTO "job" VALUES(2,13,'sam2',NULL,0,NULL,NULL,0.0,0,0.0);
INSERT INTO "job" VALUES(3,14,'sam2',NULL,0,NULL,NULL,0.0,0,0.0);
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
CREATE TABLE "operation" (
	id INTEGER NOT NULL, 
	video_id INTEGER, 
	author TEXT NOT NULL, 
	label TEXT NOT NULL, 
	state TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	switched_at INTEGER, 
	CONSTRAINT pk_operation PRIMARY KEY (id), 
	CONSTRAINT fk_operation_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "operation" VALUES(1,NULL,'ann','Define hen','active',1799074298.915349,2);
INSERT INTO "operation" VALUES(2,1,'bob','Add dog','active',1799074298.9721553,5);
INSERT INTO "operation" VALUES(3,1,'bob','Track dog','active',1799074299.0473459,6);
INSERT INTO "operation" VALUES(4,1,'bob','Mark absent from frame 6','active',1799074299.1977913,15);
INSERT INTO "operation" VALUES(5,1,'bob','Mark frames 0 to 3 complete','active',1799074299.2450945,16);
INSERT INTO "operation" VALUES(6,1,'bob','Accept frame 3','active',1799074299.2656262,19);
INSERT INTO "operation" VALUES(7,1,'bob','Delete frame 0','active',1799074299.2924771,22);
INSERT INTO "operation" VALUES(8,1,'bob','Set tame of dog','active',1799074299.3080595,23);
INSERT INTO "operation" VALUES(9,1,'bob','Set pose on frame 3','active',1799074299.3206391,26);
INSERT INTO "operation" VALUES(10,1,'bob','Describe dog','active',1799074299.3358774,27);
INSERT INTO "operation" VALUES(11,NULL,'ann','Import gt.txt','active',1799074299.3566914,30);
INSERT INTO "operation" VALUES(12,1,'ann','Rename pedestrian to lynx','active',1799074299.4443572,31);
INSERT INTO "operation" VALUES(13,1,'ann','Track lynx','active',1799074299.4624286,32);
INSERT INTO "operation" VALUES(14,1,'bob','Correct frame 4','undone',1799074299.4850147,37);
CREATE TABLE operation_video (
	video_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	CONSTRAINT pk_operation_video PRIMARY KEY (video_id, operation_id), 
	CONSTRAINT fk_operation_video_video_id FOREIGN KEY(video_id) REFERENCES video (id), 
	CONSTRAINT fk_operation_video_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
INSERT INTO "operation_video" VALUES(1,11);
CREATE TABLE project (
	uid TEXT NOT NULL, 
	CONSTRAINT pk_project PRIMARY KEY (uid)
);
INSERT INTO "project" VALUES('378c741775f149909563547b28342d0c');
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
	prompt JSON, attributes JSON, erased BOOLEAN DEFAULT 0 NOT NULL, regularity DOUBLE DEFAULT '1' NOT NULL, disputed BOOLEAN DEFAULT 0 NOT NULL, stop INTEGER, absence_source TEXT, boundary TEXT, 
	CONSTRAINT pk_shape PRIMARY KEY (id), 
	CONSTRAINT fk_shape_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT fk_shape_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "shape" VALUES(1,1,2,2,'person','visible',1.0,0,0,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(2,1,3,3,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(3,1,4,3,'model','visible',0.6,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(4,1,5,3,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,0.75,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(5,1,6,3,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(6,1,7,3,'model','visible',0.9,0,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(7,1,1,3,'model','visible',0.6,0,-1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,1,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(8,1,0,3,'model','visible',0.9,0,-1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(9,1,6,4,'person','out_of_view',1.0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1.0,0,NULL,'person',NULL);
INSERT INTO "shape" VALUES(10,1,7,4,'interpolated','out_of_view',1.0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1.0,0,8,'person',NULL);
INSERT INTO "shape" VALUES(11,1,3,6,'model','visible',0.9,1,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(12,1,0,7,'model','out_of_view',1.0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1.0,0,1,NULL,NULL);
INSERT INTO "shape" VALUES(13,1,3,9,'model','visible',0.9,1,1,0,5.0,10.0,15.0,20.0,'Z5:f000000000000000000f`2',NULL,'{"pose": "sitting"}',0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(14,2,0,11,'imported','visible',1.0,0,0,0,1.0,2.0,30.0,20.0,NULL,NULL,NULL,0,1.0,0,NULL,NULL,NULL);
INSERT INTO "shape" VALUES(15,1,4,14,'person','visible',1.0,0,0,0,40.0,10.0,50.0,20.0,'ZX1:f000000000000000000f]1',NULL,NULL,0,1.0,0,NULL,NULL,NULL);
CREATE TABLE touch (
	track_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	edits BOOLEAN NOT NULL, 
	start INTEGER, 
	stop INTEGER, 
	CONSTRAINT pk_touch PRIMARY KEY (track_id, operation_id), 
	CONSTRAINT fk_touch_track_id FOREIGN KEY(track_id) REFERENCES track (id), 
	CONSTRAINT fk_touch_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
INSERT INTO "touch" VALUES(1,2,1,2,3);
INSERT INTO "touch" VALUES(1,3,0,NULL,NULL);
INSERT INTO "touch" VALUES(1,4,1,6,8);
INSERT INTO "touch" VALUES(1,6,1,3,4);
INSERT INTO "touch" VALUES(1,7,1,0,1);
INSERT INTO "touch" VALUES(1,8,1,NULL,NULL);
INSERT INTO "touch" VALUES(1,9,1,3,4);
INSERT INTO "touch" VALUES(1,10,1,NULL,NULL);
INSERT INTO "touch" VALUES(2,11,1,0,1);
INSERT INTO "touch" VALUES(2,12,1,NULL,NULL);
INSERT INTO "touch" VALUES(2,13,0,NULL,NULL);
INSERT INTO "touch" VALUES(1,14,1,4,5);
CREATE TABLE track (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	video_id INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	CONSTRAINT fk_track_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "track" VALUES(1,1,9);
INSERT INTO "track" VALUES(2,1,2);
CREATE TABLE track_version (
	track_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	category_id INTEGER NOT NULL, 
	deleted BOOLEAN NOT NULL, has_masks BOOLEAN DEFAULT 1 NOT NULL, description TEXT DEFAULT '' NOT NULL, attributes JSON, locked BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_track_version PRIMARY KEY (track_id, operation_id), 
	CONSTRAINT fk_track_version_category_id FOREIGN KEY(category_id) REFERENCES category (id), 
	CONSTRAINT fk_track_version_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT fk_track_version_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "track_version" VALUES(1,2,2,0,1,'',NULL,0);
INSERT INTO "track_version" VALUES(1,8,2,0,1,'','{"tame": true}',0);
INSERT INTO "track_version" VALUES(1,10,2,0,1,'brown','{"tame": true}',0);
INSERT INTO "track_version" VALUES(2,11,3,0,0,'',NULL,0);
INSERT INTO "track_version" VALUES(2,12,4,0,0,'',NULL,0);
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
	color_managed BOOLEAN DEFAULT 0 NOT NULL, 
	window_low DOUBLE, 
	window_high DOUBLE, 
	operation_id INTEGER, 
	CONSTRAINT uq_video_fingerprint UNIQUE (fingerprint), 
	CONSTRAINT uq_video_name UNIQUE (name)
);
INSERT INTO "video" VALUES(1,'clip','clip','8944edd5616b84458a71cc8f301973a0',8,96,32,30.0,1.0,0,1,NULL,NULL,NULL);
CREATE TABLE video_digest (
	video_id INTEGER NOT NULL, 
	change_id BIGINT DEFAULT '0' NOT NULL, 
	track_count BIGINT DEFAULT '0' NOT NULL, 
	labelled_count BIGINT DEFAULT '0' NOT NULL, 
	low_confidence_count BIGINT DEFAULT '0' NOT NULL, 
	accepted_count BIGINT DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_video_digest PRIMARY KEY (video_id), 
	CONSTRAINT fk_video_digest_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
CREATE INDEX ix_track_video_id ON track (video_id);
CREATE INDEX ix_shape_versions ON shape (track_id, frame, operation_id);
CREATE INDEX ix_leg_finished ON leg (finished);
CREATE INDEX ix_leg_job_id ON leg (job_id);
CREATE INDEX ix_leg_track_id ON leg (track_id);
CREATE INDEX ix_operation_video_id ON operation (video_id, author, state);
CREATE INDEX ix_change_track_id ON change (track_id, id);
CREATE INDEX ix_operation_video_operation_id ON operation_video (operation_id);
CREATE INDEX ix_completion_operation_id ON completion (operation_id);
CREATE INDEX ix_track_version_operation_id ON track_version (operation_id);
CREATE INDEX ix_shape_operation_id ON shape (operation_id);
CREATE INDEX ix_change_operation_id ON change (operation_id);
CREATE INDEX ix_touch_operation_id ON touch (operation_id);
CREATE INDEX ix_leg_superseded_by ON leg (superseded_by);
CREATE INDEX ix_track_version_category_id ON track_version (category_id);
CREATE INDEX ix_shape_keyframes ON shape (track_id, frame) WHERE origin IN ('person', 'imported');
CREATE INDEX ix_shape_accepted ON shape (track_id, frame) WHERE accepted = 1;
CREATE INDEX ix_shape_boundaries ON shape (track_id, frame) WHERE boundary IS NOT NULL;
CREATE INDEX ix_shape_ranges ON shape (track_id, stop, frame) WHERE stop IS NOT NULL;
CREATE INDEX ix_shape_interpolated ON shape (track_id, frame) WHERE origin = 'interpolated' AND x0 IS NOT NULL;
CREATE INDEX ix_comment_video_id ON comment (video_id);
CREATE INDEX ix_change_video_id ON change (video_id, id);
CREATE INDEX ix_change_frame_bins ON change (video_id, frame_bin, is_blank) WHERE frame_bin IS NOT NULL;
CREATE INDEX ix_digest_low_confidence ON digest (video_id, track_id) WHERE doubtful > 0;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('change',39);
INSERT INTO "sqlite_sequence" VALUES('video',1);
INSERT INTO "sqlite_sequence" VALUES('track',2);
COMMIT;
