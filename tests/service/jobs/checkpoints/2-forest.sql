-- Dumped from a checkpoint of boxscout 0.2.0, with its paths shortened and its stamps cleared.
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE images (
        path BLOB PRIMARY KEY, stamp TEXT, error TEXT, width INTEGER, height INTEGER,
        boxes BLOB, scores BLOB, ious BLOB, features BLOB, confidences BLOB, labels TEXT
    );
INSERT INTO "images" VALUES(X'612E706E67','',NULL,300,200,X'000010420000004100007243000048430000AC420000C040000044430000F842',X'416DDF3CEAB7D43C',NULL,NULL,NULL,'null');
INSERT INTO "images" VALUES(X'622E4A5047','','the image is empty (0 bytes)',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE job (settings TEXT);
INSERT INTO "job" VALUES('{"options": {"max_side": 512, "exif": true, "edges": "forest", "multiscale": false, "sharpen": 0, "refiner": "none", "refine_steps": 0, "nms_iou": null, "features": false, "method": "edge-boxes", "preset": "70", "top_k": 2, "min_score": 0.0, "min_size": 0.0, "max_candidates": null, "cascade": false, "labels": false, "seed": 0, "alpha": 0.65, "beta": 0.75, "eta": 0.9998, "gamma": 4.0, "kappa": 1.5, "min_magnitude": 0.1, "min_area": 1000.0, "max_aspect_ratio": 4.5}, "models": {"forest": "3066554257432471fc3626a37f44651e3bf42c33602c8c8495b76db07d93b8b0"}}');
COMMIT;
