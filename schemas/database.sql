CREATE TABLE files (
	path TEXT NOT NULL,
	sequence_id TEXT,
	kind TEXT,
	state TEXT NOT NULL,
	reason TEXT,
	seen_at DATETIME NOT NULL,
	CONSTRAINT pk_files PRIMARY KEY (path)
);

CREATE INDEX ix_files_sequence_id ON files (sequence_id);

CREATE TABLE sequences (
	sequence_id TEXT NOT NULL,
	target TEXT NOT NULL,
	target_key TEXT NOT NULL,
	night DATE,
	instrument TEXT NOT NULL,
	channels JSON NOT NULL,
	filter TEXT,
	exposure_s DOUBLE,
	ra_deg DOUBLE,
	dec_deg DOUBLE,
	latitude_deg DOUBLE,
	longitude_deg DOUBLE,
	CONSTRAINT pk_sequences PRIMARY KEY (sequence_id)
);

CREATE INDEX ix_sequences_night ON sequences (night);

CREATE INDEX ix_sequences_target_key ON sequences (target_key);

CREATE TABLE frames (
	sequence_id TEXT NOT NULL,
	file TEXT NOT NULL,
	plane INTEGER NOT NULL,
	mid_time DATETIME,
	angle_deg DOUBLE,
	halo DOUBLE,
	similarity DOUBLE,
	throughput DOUBLE,
	integrations INTEGER DEFAULT '1' NOT NULL,
	accepted BOOLEAN NOT NULL,
	reason TEXT,
	CONSTRAINT pk_frames PRIMARY KEY (sequence_id, file, plane),
	CONSTRAINT fk_frames_sequence_id FOREIGN KEY(sequence_id) REFERENCES sequences (sequence_id)
);

CREATE TABLE reductions (
	reduction_id INTEGER NOT NULL,
	sequence_id TEXT NOT NULL,
	is_current BOOLEAN NOT NULL,
	reduced_at DATETIME NOT NULL,
	version TEXT NOT NULL,
	settings JSON NOT NULL,
	n_frames INTEGER NOT NULL,
	n_rejected INTEGER NOT NULL,
	start_time DATETIME,
	end_time DATETIME,
	patch_radius INTEGER NOT NULL,
	model_psf BOOLEAN NOT NULL,
	corrected BOOLEAN NOT NULL,
	rotation_deg DOUBLE NOT NULL,
	fwhm_px DOUBLE NOT NULL,
	center_x DOUBLE NOT NULL,
	center_y DOUBLE NOT NULL,
	threshold DOUBLE NOT NULL,
	probability DOUBLE NOT NULL,
	mjd DOUBLE,
	pixel_scale_mas DOUBLE,
	center_error_mas DOUBLE,
	pixel_scale_error_mas DOUBLE,
	true_north_error_deg DOUBLE,
	reason TEXT,
	products TEXT,
	CONSTRAINT pk_reductions PRIMARY KEY (reduction_id),
	CONSTRAINT fk_reductions_sequence_id FOREIGN KEY(sequence_id) REFERENCES sequences (sequence_id)
);

CREATE UNIQUE INDEX ix_one_current_reduction ON reductions (sequence_id) WHERE is_current;

CREATE INDEX ix_reductions_sequence_id ON reductions (sequence_id);

CREATE TABLE verdicts (
	verdict_id INTEGER NOT NULL,
	sequence_id TEXT NOT NULL,
	observed_at DATETIME NOT NULL,
	state TEXT NOT NULL,
	reason TEXT NOT NULL,
	limited_by TEXT,
	n_frames INTEGER NOT NULL,
	rotation_deg DOUBLE,
	minutes_to_go DOUBLE,
	minutes_low DOUBLE,
	minutes_high DOUBLE,
	minutes_to_transit DOUBLE,
	goal JSON NOT NULL,
	limits JSON NOT NULL,
	CONSTRAINT pk_verdicts PRIMARY KEY (verdict_id),
	CONSTRAINT fk_verdicts_sequence_id FOREIGN KEY(sequence_id) REFERENCES sequences (sequence_id)
);

CREATE INDEX ix_verdicts_sequence_id ON verdicts (sequence_id);

CREATE TABLE contrast_curves (
	reduction_id INTEGER NOT NULL,
	channel TEXT NOT NULL,
	separation_px DOUBLE NOT NULL,
	separation_mas DOUBLE,
	achievable DOUBLE,
	best DOUBLE,
	worst DOUBLE,
	oracle DOUBLE,
	CONSTRAINT pk_contrast_curves PRIMARY KEY (reduction_id, channel, separation_px),
	CONSTRAINT fk_contrast_curves_reduction_id FOREIGN KEY(reduction_id) REFERENCES reductions (reduction_id)
);

CREATE TABLE detections (
	detection_id INTEGER NOT NULL,
	reduction_id INTEGER NOT NULL,
	search TEXT NOT NULL,
	snr DOUBLE NOT NULL,
	false_alarm_probability DOUBLE NOT NULL,
	x DOUBLE NOT NULL,
	y DOUBLE NOT NULL,
	separation_px DOUBLE NOT NULL,
	position_angle_deg DOUBLE NOT NULL,
	separation_mas DOUBLE,
	separation_err_mas DOUBLE,
	position_angle_err_deg DOUBLE,
	separation_angle_correlation DOUBLE,
	x_err DOUBLE,
	y_err DOUBLE,
	x_y_correlation DOUBLE,
	channel TEXT DEFAULT 'main' NOT NULL,
	CONSTRAINT pk_detections PRIMARY KEY (detection_id),
	CONSTRAINT fk_detections_reduction_id FOREIGN KEY(reduction_id) REFERENCES reductions (reduction_id)
);

CREATE INDEX ix_detections_reduction_id ON detections (reduction_id);

CREATE TABLE fluxes (
	detection_id INTEGER NOT NULL,
	channel TEXT NOT NULL,
	contrast DOUBLE,
	contrast_err DOUBLE,
	delta_mag DOUBLE,
	delta_mag_err DOUBLE,
	contrast_x_correlation DOUBLE,
	contrast_y_correlation DOUBLE,
	snr DOUBLE,
	CONSTRAINT pk_fluxes PRIMARY KEY (detection_id, channel),
	CONSTRAINT fk_fluxes_detection_id FOREIGN KEY(detection_id) REFERENCES detections (detection_id)
);
